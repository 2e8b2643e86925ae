"""Gains for the features of a wide table.

Among hundreds of columns, a network fits the noise before it finds the few that matter. So those whose values and
sizes show no relation to the target, at a false discovery rate of a half, start out faint. They can still grow.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import chi2, false_discovery_control

from vicinal._runtime.arrays import Array
from vicinal.learned.targets import Targets
from vicinal.selection.folds import strata

_ROWS = 5_000
# The total variance that is left to features without evidence, and to all. A column of measures brings about 1.5.
_UNPROVEN_VARIANCE, _MOST_VARIANCE = 16, 64


def gains(features: Array, targets: Targets, rows: Array) -> Array:
    """A factor of at most 1 for each feature, judged by some rows. On a narrow table all are 1."""
    sample = features[rows[:_ROWS]]
    variances = sample.var(axis=0)
    if variances.sum() <= _UNPROVEN_VARIANCE:
        return np.ones(len(variances), np.float32)
    labels = np.unique(strata(targets.values[rows[:_ROWS]]), return_inverse=True)[1]
    chances = np.minimum(_p_values(sample, labels), _p_values(np.abs(sample), labels))
    evidence = 1 - 2 * false_discovery_control(np.minimum(2 * chances, 1))
    squares = np.maximum(evidence, _UNPROVEN_VARIANCE / variances.sum())
    return np.sqrt(squares * min(1, _MOST_VARIANCE / (squares @ variances))).astype(np.float32)


def _p_values(sample: Array, labels: Array) -> Array:
    """Of the hypothesis that a column has the same mean under every label."""
    sizes, centred = np.bincount(labels), sample - sample.mean(axis=0)
    sums = csr_array((np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))) @ centred
    return chi2.sf((sums**2 / sizes[:, None]).sum(axis=0) / (centred.var(axis=0) + 1e-12), max(len(sizes) - 1, 1))
