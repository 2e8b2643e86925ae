"""Wilson's editing (1972), which removes noise and smooths the boundary."""

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.classify import voting
from vicinal.classify.ballots import make_ballots
from vicinal.editing.training_set import TrainingSet


def wilson(training: TrainingSet, rule: voting.Rule) -> Array:
    """The rows that the others classify correctly."""
    if len(training) == 1:
        return np.arange(1)
    rule = rule._replace(k=min(rule.k, len(training) - 1))
    index = training.index(k=rule.k + 1)
    ballots = make_ballots(training.labels, int(training.labels.max()) + 1, None, None, index.copies)
    return np.flatnonzero(voting.classify(index, None, rule, [ballots])[0] == training.labels)
