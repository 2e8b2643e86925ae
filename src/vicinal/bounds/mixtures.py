"""Parametric class densities: Gaussians and mixtures of them, put through Bayes' rule.

Every covariance is drawn towards the mean covariance of all components of all classes. That is what lets a class of a
few rows, or a table with many noise columns, have a density at all, and why the classes are fitted together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import checkpoint

_ROUNDS, _DOUBLINGS = 8, 3
# Added to every variance, relative to their mean.
_RIDGE = 1e-3


class Components(NamedTuple):
    """The Gaussians of one class."""

    counts: Array  # The rows that each accounts for.
    means: Array
    covariances: Array

    def log_densities(self, points: Array) -> Array:
        """log(count × density) up to a constant, with a line for each component."""
        roots = np.linalg.cholesky(self.covariances)
        # With the points as columns, one product serves all components, and NumPy's inner loops are long.
        inverses = np.linalg.inv(roots)
        whitened = (inverses.reshape(-1, points.shape[1]) @ points.T).reshape(*self.means.shape, -1)
        whitened -= inverses @ self.means[:, :, None]
        heights = np.log(self.counts) - np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return heights[:, None] - np.einsum("mdn,mdn->mn", whitened, whitened) / 2


def parametric_posteriors(points: Array, labels: Array, queries: Array, n_classes: int) -> Iterator[tuple[str, Array]]:
    """Fit densities of growing freedom to the points, and yield each one's name and its posteriors at the queries."""
    centre, present = points.mean(axis=0), np.unique(labels)
    unit = np.sqrt(points.var(axis=0).mean()) or 1
    points, queries = (points - centre) / unit, np.clip((queries - centre) / unit, -1e9, 1e9)
    classes, width = [points[labels == label] for label in present], points.shape[1]
    ridge = _RIDGE * np.eye(width)

    def posteriors(model: list[Components]) -> Array:
        logs = np.full((len(queries), n_classes), -np.inf)
        for label, components in zip(present, model, strict=True):
            checkpoint()
            logs[:, label] = _normalise(components.log_densities(queries))[1]
        return _normalise(logs.T)[0].T

    shares = [np.ones((1, len(members))) for members in classes]
    yield "Gaussians with one covariance", posteriors(_maximise(classes, shares, 1e9, ridge))
    model = _maximise(classes, shares, width + 2, ridge)
    yield "Gaussians", posteriors(model)
    yield "naive Bayes", posteriors([each._replace(covariances=each.covariances * np.eye(width)) for each in model])
    for doubling in range(1, _DOUBLINGS + 1):
        model = [_split(components) for components in model]
        for _ in range(_ROUNDS):
            checkpoint()
            shares = [_normalise(each.log_densities(members))[0] for each, members in zip(model, classes, strict=True)]
            model = _maximise(classes, shares, 2 * width + 2, ridge)
        yield f"mixtures of {2**doubling} Gaussians", posteriors(model)


def _normalise(logs: Array) -> tuple[Array, Array]:
    """Each column's softmax and log-sum-exp. On arrays this small, SciPy's checks cost more than the arithmetic."""
    peaks = logs.max(axis=0)
    terms = np.exp(logs - peaks)
    totals = terms.sum(axis=0)
    return terms / totals, peaks + np.log(totals)


def _maximise(classes: list[Array], shares: list[Array], prior_rows: float, ridge: Array) -> list[Components]:
    """The M step. `shares` holds, for each class, the part of each row that each component accounts for."""
    sums = []
    for members, parts in zip(classes, shares, strict=True):
        counts = parts.sum(axis=1) + 1e-9
        means = parts @ members / counts[:, None]
        deviations = np.ascontiguousarray(members.T) - means[:, :, None]
        sums.append((counts, means, (deviations * parts[:, None]) @ deviations.mT))
    prior = sum(scatters.sum(axis=0) for _, _, scatters in sums) * prior_rows / sum(map(len, classes))
    return [
        Components(counts, means, (scatters + prior) / (counts + prior_rows)[:, None, None] + ridge)
        for counts, means, scatters in sums
    ]


def _split(components: Components) -> Components:
    """Halve each component that has rows enough, across its longest axis."""
    counts, means, covariances = components
    variances, axes = np.linalg.eigh(covariances)
    splits = counts >= 2 * means.shape[1] + 16
    steps = 0.8 * (np.sqrt(variances[:, -1]) * splits)[:, None] * axes[:, :, -1]
    counts, covariances = counts / (1 + splits), covariances - steps[:, :, None] * steps[:, None, :]
    halves = (counts, means - steps, covariances), (counts, means + steps, covariances)
    return Components(*(np.concatenate([one, other[splits]]) for one, other in zip(*halves, strict=True)))
