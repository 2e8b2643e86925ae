"""Rules that fit the posteriors directly: logistic regression and kernel ridge regression."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import checkpoint
from vicinal.scaling import standard

# In standard deviations. Farther values would steer a whole fit.
_FARTHEST = 8.0
# The prior variance of the logit that the columns add up to. Each is a base learner, so stacking does the tuning.
_LOGIT_VARIANCES = {"stiff": 2.0, "medium": 40.0, "free": 2000.0}
_MOST_WEIGHTS = 500_000
_CENTRES, _ROWS_FOR_METRIC, _PROBES, _MOST_OUTPUTS = 400, 4000, 600, 10
# The metric of kernel ridge regression has a cubic cost.
_MOST_STRETCHED = 1024


class Fold(NamedTuple):
    """What a rule is fitted to, in random order, and the points that it must classify."""

    points: Array
    labels: Array
    groups: Array
    queries: Array
    n_classes: int

    def scaled(self, by_column: bool) -> "Fold":
        """Centred, in float32, and with unit variance in each column or on average."""
        scaling = standard(self.points)
        assert scaling.units is not None
        spreads = scaling.units * (np.ptp(self.points, axis=0) > 0)
        weights = np.ones(len(spreads)) if by_column else spreads / (spreads.max() or 1)
        weights = (weights / (np.sqrt(np.mean(weights**2)) or 1)).astype(np.float32)
        points, queries = (
            scaling.apply(each, 1).clip(-_FARTHEST, _FARTHEST).astype(np.float32) * weights
            for each in (self.points, self.queries)
        )
        return self._replace(points=points, queries=queries)


def logistic_posteriors(fold: Fold) -> Iterator[tuple[str, Array]]:
    """The fold must be scaled."""
    model = LogisticRegression(max_iter=40, warm_start=True)
    for name, variance in _LOGIT_VARIANCES.items():
        checkpoint()
        yield f"{name} logistic regression", _fit_and_predict(model.set_params(C=variance / fold.points.shape[1]), fold)


def sparse_logistic_posteriors(fold: Fold) -> Iterator[tuple[str, Array]]:
    """For sparse rows of length 1, on the columns that are most often used."""
    points: Any = fold.points
    uses = np.bincount(points.indices, minlength=points.shape[1])
    columns = np.sort(
        np.argsort(-uses, kind="stable")[: max(min((uses > 1).sum(), _MOST_WEIGHTS // fold.n_classes), 1)]
    )
    fold = fold._replace(points=points[:, columns], queries=fold.queries[:, columns])
    model = LogisticRegression(max_iter=40, warm_start=True)
    for name, variance in (("stiff", 3.0), ("free", 100.0)):
        checkpoint()
        yield f"{name} logistic regression", _fit_and_predict(model.set_params(C=variance), fold)


def _fit_and_predict(model: Any, fold: Fold) -> Array:
    present, posteriors = np.unique(fold.labels), np.zeros((fold.queries.shape[0], fold.n_classes), np.float32)
    if len(present) == 1:
        posteriors[:, present] = 1
    else:
        posteriors[:, present] = model.fit(fold.points, fold.labels).predict_proba(fold.queries)
    return posteriors


def kernel_posteriors(fold: Fold, n_stretches: int) -> Iterator[tuple[str, Array]]:
    """Least squares on Gaussian bumps at some of the points, which stands for an RBF support vector machine.

    Then again with the space stretched along the directions in which the fit changes, as in the recursive feature
    machines of Radhakrishnan, Beaglehole, Pandit and Belkin. The fold must be scaled.
    """
    points, queries = fold.points, fold.queries
    targets = np.equal.outer(fold.labels, np.arange(fold.n_classes)).astype(np.float32)
    yield "kernel ridge", _Bumps(points, targets).posteriors(queries)
    if not n_stretches or points.shape[1] > _MOST_STRETCHED:
        return
    few, stretch = slice(_ROWS_FOR_METRIC), np.eye(points.shape[1], dtype=np.float32)
    for _ in range(n_stretches):
        gradients = _Bumps(points[few] @ stretch, targets[few]).gradients()
        sizes, axes = np.linalg.eigh((stretch @ (gradients.T @ gradients) @ stretch.T).astype(np.float64))
        # The whole square root, which is the authors' choice, flattens weak directions too soon.
        stretch = (axes * np.maximum(sizes / (sizes[-1] or 1), 0) ** 0.35).astype(np.float32)
    yield "stretched kernel ridge", _Bumps(points @ stretch, targets).posteriors(queries @ stretch)


class _Bumps:
    def __init__(self, points: Array, targets: Array) -> None:
        self._unit = np.sqrt(points.var(axis=0).sum() / 1.5) or np.float32(1)
        self._points, self._mean = points, targets.mean(axis=0)
        self._centres = points[:_CENTRES] / self._unit
        # The ridge penalises the fit's norm in the kernel's own space. Tied centres need a little more.
        gram = self._heights(points[:_CENTRES]) + 1e-3 * np.eye(len(self._centres))
        moments = np.zeros((len(gram), targets.shape[1]))
        for piece in spans(len(points), _ROWS_FOR_METRIC):
            checkpoint()
            heights = self._heights(points[piece]).astype(np.float64)
            gram += heights.T @ heights
            moments += heights.T @ (targets[piece] - self._mean)
        self._weights = cho_solve(cho_factor(gram), moments).astype(np.float32)

    def _heights(self, points: Array) -> Array:
        points = points / self._unit
        exponents = points @ self._centres.T
        exponents -= (points**2).sum(axis=1, keepdims=True) / 2
        exponents -= (self._centres**2).sum(axis=1) / 2
        return np.exp(exponents.clip(-30, 0, out=exponents), out=exponents)

    def posteriors(self, queries: Array) -> Array:
        """The fit is near 1 for the class and near 0 for the rest. Stacking corrects the sharpness."""
        return softmax(9 * (self._heights(queries) @ self._weights + self._mean), axis=1)

    def gradients(self) -> Array:
        """Those of each class's fit at some of the points, as rows. Many classes are mixed into a few."""
        weights, probes = self._weights, self._points[:_PROBES]
        if weights.shape[1] > _MOST_OUTPUTS:
            weights = weights @ np.random.default_rng(0).standard_normal((weights.shape[1], _MOST_OUTPUTS), np.float32)
        pulls = self._heights(probes) * weights.T[:, None]
        gradients = pulls @ self._centres - pulls.sum(axis=2, keepdims=True) * probes / self._unit
        # A linear trend, which other rules find, would drown the rest.
        return (gradients - gradients.mean(axis=1, keepdims=True) / 2).reshape(-1, probes.shape[1])
