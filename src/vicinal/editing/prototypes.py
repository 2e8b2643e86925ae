"""The nearest-prototype classifier."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._kernels.learning.soft_neighbors import LANES
from vicinal._runtime.arrays import Array, round_up, spans, unit_for
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.classify.estimator import Classifier, State, atomic
from vicinal.editing.learning import RIVALS, Prototypes, Settings, learn
from vicinal.scaling.learned import principal_axes
from vicinal.search import Index

# Wider rows are learnt along their leading axes: enough for this share of the variance, within these bounds.
_FEWEST_AXES, _MOST_AXES, _VARIANCE = 64, 128, 0.85
_SAMPLE, _PIECE = 4096, 1 << 22


class PrototypeClassifier(Classifier):
    """Learn the positions of a few prototypes, and give each query the class of the nearest.

    Parameters
    ----------
    keep : float or int, default=0.02
        The number of prototypes: a share of the training rows if a float, or a count. Every class gets one at least.
    learn_metric : bool, default=True
        Also learn the linear map under which distances are measured. If False, they are Euclidean.
    n_steps : int, optional
        Steps of gradient descent. By default one for each training row, from 300 up to 3,000.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        The number of threads for searches. By default all available cores.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_prototypes, n_features)
        In the units of X.
    prototype_labels_ : ndarray of shape (n_prototypes,)
    components_ : ndarray of shape (n_components, n_features)
        The distance from x to a prototype p is the length of `components_ @ (x - p)`. Without `learn_metric`, the
        nearest prototype by that distance is also the nearest by the Euclidean one.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the columns of X have names.

    Examples
    --------
    >>> model = PrototypeClassifier(keep=2).fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
    >>> model.predict([[3], [6]])
    array(['a', 'b'], dtype='<U1')
    """

    _saved_attributes = ("classes_", "prototypes_", "prototype_labels_", "components_")

    def __init__(
        self,
        keep: float = 0.02,
        *,
        learn_metric: bool = True,
        n_steps: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.keep = keep
        self.learn_metric = learn_metric
        self.n_steps = n_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from X, of shape (n_samples, n_features), and its labels y."""
        rows = as_rows(inputs.check_rows(self, X, fitting=True), "X")
        unit: Any = unit_for(largest_magnitude(rows, "X"))
        classes, labels = inputs.check_classes(None, y, len(rows))
        settings = self._settings(len(rows), len(classes))
        chosen = settings.rng.permutation(len(rows))[:_SAMPLE]
        if self.learn_metric:
            unit = unit * _better_scales(rows[chosen] * np.float64(unit), labels[chosen], self.n_jobs)
        sample = rows[chosen] * np.float64(unit)
        centre = np.median(sample, axis=0)

        with single_threaded():
            axes = _leading_axes(rows, labels, sample - centre, unit, settings.rng)
        points = _project(rows, centre / unit, axes * unit)
        if len(classes) > 1:
            learnt = learn(points, labels, settings)
        else:
            learnt = Prototypes(points.mean(axis=0, keepdims=True), labels[:1], np.eye(len(axes)))
        order = np.argsort(learnt.labels, kind="stable")
        with single_threaded():
            self.prototypes_ = (learnt.positions[order] @ axes + centre) / unit
            self.components_ = (learnt.metric.T @ axes * unit)[: rows.shape[1]]
        self.classes_, self.prototype_labels_ = classes, classes[learnt.labels[order]]
        self._place_prototypes(learnt.labels[order], centre / unit)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the class of each query's nearest prototype."""
        nearest = self._search(X, 1)[1][:, 0]
        return self.prototype_labels_[nearest]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return shares in proportion to exp(-d²), where d is the distance to a class's nearest prototype.

        A class with none among the query's 12 nearest gets 0.
        """
        distances, rivals = self._search(X, RIVALS)
        nearest, shares = distances[:, :1], np.zeros((len(rivals), len(self.classes_)))
        with np.errstate(over="ignore"):
            chances = np.exp((nearest - distances) * (nearest + distances))
        np.maximum.at(shares, (np.arange(len(rivals))[:, None], self._labels[rivals]), chances)
        return shares / shares.sum(axis=1, keepdims=True)

    def _saved_data(self) -> State:
        return {"centre": self._centre}

    def _restore(self, state: State) -> None:
        self._place_prototypes(np.searchsorted(self.classes_, self.prototype_labels_), state["centre"])

    def _place_prototypes(self, labels: Array, centre: Array) -> None:
        self._labels, self._centre = labels, centre
        self._index = Index(_project(self.prototypes_, centre, self.components_), expected_k=1)

    def _settings(self, n_rows: int, n_classes: int) -> Settings:
        check_n_jobs(self.n_jobs)
        keep, n_steps = self.keep, min(max(n_rows, 300), 3000) if self.n_steps is None else self.n_steps
        if isinstance(keep, bool) or not isinstance(keep, Real) or not (isinstance(keep, Integral) or 0 < keep <= 1):
            raise ValueError(f"keep must be a share above 0 and at most 1, or an integer count, not {keep!r}.")
        if isinstance(keep, Integral) and keep < n_classes:
            raise ValueError(f"keep is {keep}, but each of the {n_classes} classes needs a prototype.")
        if not isinstance(n_steps, Integral) or n_steps < 0:
            raise ValueError(f"n_steps must be None or an integer of at least 0, not {n_steps!r}.")
        count = min(int(keep), n_rows) if isinstance(keep, Integral) else max(int(keep * n_rows + 1e-9), n_classes)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        return Settings(count, int(n_steps), bool(self.learn_metric), rng, self.n_jobs)

    def _search(self, X: ArrayLike, k: int) -> tuple[Array, Array]:
        check_is_fitted(self)
        rows = as_rows(inputs.check_rows(self, X, fitting=False), "X", may_be_empty=True)
        if not len(rows):
            return np.empty((0, 1)), np.empty((0, 1), np.intp)
        largest_magnitude(rows, "X")
        self._index.n_jobs = self.n_jobs
        return self._index.query(_project(rows, self._centre, self.components_), min(k, self._index.n_rows))


def _better_scales(rows: Array, labels: Array, n_jobs: int | None) -> Array:
    """Factors that standardise the columns if 1-NN is then clearly more accurate, and else ones.

    Descent cannot make up for a column whose unit is a thousand times too small.
    """
    deviations = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 0.0)
    ones = np.ones(rows.shape[1])
    if len(rows) < 2 or not deviations.any():
        return ones
    factors = deviations.max() / np.where(deviations > 1e-100 * deviations.max(), deviations, deviations.max())
    as_given, scaled = (
        labels[Index(rows * each, n_jobs=n_jobs).query(None)[1][:, 0]] == labels for each in (1, factors)
    )
    is_better = scaled.sum() - as_given.sum() > 2 * np.sqrt(np.count_nonzero(scaled != as_given))  # McNemar's test
    return factors if is_better else ones


def _leading_axes(rows: Array, labels: Array, sample: Array, unit: Any, rng: np.random.Generator) -> Array:
    """Orthonormal rows, then rows of zeros up to a multiple of LANES."""
    width = rows.shape[1]
    if width <= _FEWEST_AXES:
        return np.eye(round_up(width, LANES), width)
    # The classes' means weigh as much as the sample, so that a quiet direction that parts the classes is kept.
    means = np.array([(rows[labels == label][:_SAMPLE] * np.float64(unit)).mean(axis=0) for label in np.unique(labels)])
    parts = [part / (np.linalg.norm(part) + 1e-300) for part in (sample, means - means.mean(axis=0))]
    axes = principal_axes(
        np.vstack(parts), min(_MOST_AXES, width, len(sample) + len(means)), 2, int(rng.integers(2**31))
    ).T
    explained = np.square(parts[0] @ axes.T).sum(axis=0).cumsum()
    axes = axes[: round_up(max(int(np.searchsorted(explained, _VARIANCE)) + 1, _FEWEST_AXES), LANES)]
    return np.pad(axes, ((0, -len(axes) % LANES), (0, 0)))


def _project(rows: Array, centre: Array, axes: Array) -> Array:
    with single_threaded():
        return np.vstack([(rows[piece] - centre) @ axes.T for piece in spans(len(rows), _PIECE // rows.shape[1] + 1)])
