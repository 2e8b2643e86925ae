"""The Parzen window: p(x) = (1/n) Σ φ((x - xᵢ)/h) / hᵈ."""

import math
import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vicinal._data import rows_of, whole
from vicinal._data.sampling import sample_numbers
from vicinal._data.validation import refuse_dask
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify.estimator import State, atomic
from vicinal.density import bandwidth as bandwidths
from vicinal.density.adaptive import local_factors
from vicinal.density.base import Density
from vicinal.density.box import Box
from vicinal.density.geometry import Sphere, geometry_of
from vicinal.density.kernels import Random, kernel_named
from vicinal.density.line import Line
from vicinal.density.mixture import ParzenWindow, mixture_of
from vicinal.density.sums import ROUND
from vicinal.density.weighted_rows import WeightedRows

_ALGORITHMS = ("auto", "ball_tree", "kd_tree")


class KernelDensity(Density, sklearn_neighbors.KernelDensity):
    """The mean of a window placed on each training row.

    Parameters
    ----------
    bandwidth : str, float, or array-like of shape (n_features,) or (n_features, n_features), default="auto"
        The width h, as in scikit-learn; one for each column; or a matrix H in the place of h², which is the
        covariance of a Gaussian window. "auto", "scott", "silverman", "sheather-jones" and "cv" are rules for it.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine", "hypercube"}, default="gaussian"
        The hypercube has edge h and includes its faces. The other finite windows have radius h.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis" or "haversine".
    atol, rtol : float, default=0
        Each density p is certain to be within atol + rtol * p. An rtol below 1e-8 counts as 1e-8.
    metric_params : dict, optional
        As for `Index`, with the power of "minkowski" as `p`.
    bounds : (low, high), or such a pair for each column, optional
        Known limits, with None for no limit. Mass beyond them is reflected back.
    adaptive : "auto" or bool, default="auto"
        True narrows the windows where the rows are dense and widens them where they are sparse. False gives all one
        width. So does "auto", unless the bandwidth is "auto" too and the data has long tails or much repeated values.
    n_jobs : int, optional
        As for `Index`.
    algorithm, breadth_first, leaf_size
        Accepted for scikit-learn's sake, and unused.

    Attributes
    ----------
    bandwidth_ : float or ndarray
        In one of the three numeric forms of `bandwidth`.
    width_factors_ : ndarray or None
        The factor on the bandwidth for each row that has weight, or None if all windows have one width.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = KernelDensity(bandwidth=2, kernel="hypercube").fit([[0.0], [1.0], [5.0], [6.0]])
    >>> np.exp(model.score_samples([[0.5], [3.0]]))
    array([0.25, 0.  ])
    """

    _takes_out_of_core = True
    _saved_attributes = ("bandwidth_",)
    _fixed_by_fit = ("kernel", "metric", "metric_params", "bounds", "adaptive")

    def __init__(
        self,
        *,
        bandwidth: str | ArrayLike = "auto",
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        bounds: Any = None,
        adaptive: bool | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.bounds = bounds
        self.adaptive = adaptive
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the rows, and choose the window. Only the ratios of the weights matter."""
        return self._fit(X, sample_weight, None, None)

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, window: Array | None, factors: Array | None) -> Self:
        """A model file gives the window and its factors, so that nothing is chosen again."""
        self._check_parameters()
        kernel = kernel_named(self.kernel)
        rows, weights = self._training_rows(X, sample_weight)
        geometry, box = geometry_of(rows, self.metric, self.metric_params, kernel), Box.of(self.bounds, rows.shape[1])
        self._reflects = not (isinstance(geometry, Sphere) or geometry.stretch.ndim == 2)
        if len(box.limited_columns) and not self._reflects:
            raise ValueError(f"bounds cannot be kept under the {self.metric} metric, whose windows do not reflect")
        box.check_holds(rows)
        bandwidth, rule = self._bandwidth_for(rows), None
        if window is None and isinstance(bandwidth, str) and bandwidth in bandwidths.RULES:
            rule, sample = bandwidth, WeightedRows(rows, weights)
            window = bandwidths.chosen_window(rule, sample, geometry, kernel, box, self.n_jobs)
        elif window is None:
            window = bandwidths.given_window(bandwidth, rows.shape[1])
        if len(box.limited_columns) and window.ndim == 2:
            raise ValueError("bounds need a bandwidth without correlations, since a tilted window does not reflect")
        self._rows, self._weights, self._kernel, self._box, self._window = rows, weights, kernel, box, window
        self._geometry, self._width = geometry.in_units_of(window)
        if self.adaptive == rule == "auto":
            factors = local_factors(sample, self._geometry, kernel, self._width, self.n_jobs)
        elif self.adaptive not in ("auto", False) and factors is None:
            factors = self._abramson_factors()
        self._place_windows(factors)
        self.bandwidth_ = bandwidths.as_parameter(window)
        return self

    def sample(self, n_samples: int = 1, random_state: int | Random | None = None) -> Array:
        """Draw rows from the density, with shape (n_samples, n_features)."""
        check_is_fitted(self)
        if not isinstance(n_samples, numbers.Integral) or n_samples < 0:
            raise ValueError(f"n_samples must be an integer of at least 0, not {n_samples!r}")
        random = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
        # One uniform number picks each row, so a seed draws the same from weights as from repeated rows.
        if self._weights is None:
            chosen = (random.random(n_samples) * len(self._rows)).astype(np.intp)
        else:
            chosen = random.choice(len(self._rows), n_samples, p=self._weights / self._weights.sum())
        drawn = np.empty((n_samples, self.n_features_in_))
        for span in spans(n_samples, 1 + ROUND // self.n_features_in_):
            rows, widths = self._rows.take(chosen[span], axis=0), self._widths()[chosen[span]]
            drawn[span] = self._box.fold(self._geometry.scatter(rows, self._kernel, widths, random))
        return drawn

    def cdf(self, x: ArrayLike) -> Array:
        """In one dimension, the probability of a value of at most x. A column of shape (n, 1) gives shape (n,)."""
        return self._line().cdf(_values(x, "x"))[()]

    def sf(self, x: ArrayLike) -> Array:
        """In one dimension, the probability of a value above x, which keeps its digits where 1 - cdf is 0."""
        return self._line().mirrored().cdf(-_values(x, "x"))[()]

    def quantile(self, q: ArrayLike) -> Array:
        """In one dimension, the inverse of `cdf`."""
        line, probabilities = self._line(), _values(q, "q")
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise ValueError("q must hold probabilities, from 0 to 1")
        values, lower = np.empty(probabilities.shape), probabilities <= 0.5
        values[lower] = line.quantile(probabilities[lower])
        values[~lower] = -line.mirrored().quantile(1 - probabilities[~lower])
        return values[()]

    def _saved_data(self) -> State:
        return {"X": self._rows, "sample_weight": self._weights, "window": self._window, "factors": self.width_factors_}

    def _restore(self, state: State) -> None:
        window = np.asarray(state["window"]) if "window" in state else None
        self.set_params(bandwidth=self.bandwidth_)._fit(
            state["X"], state["sample_weight"], window, state.get("factors")
        )

    @property
    def _format_version(self) -> int:
        """A reader of version 1 knows `adaptive` only as True or False, and a window only by `bandwidth_`."""
        is_told = not self.__sklearn_is_fitted__() or np.ndim(self.bandwidth_) == self._window.ndim
        return 2 if self.adaptive == "auto" or not is_told else super()._format_version

    def _check_parameters(self) -> None:
        check_n_jobs(self.n_jobs)
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if not isinstance(value, numbers.Real) or not 0 <= value < math.inf:
                raise ValueError(f"{name} must be a number of at least 0, not {value!r}")
        if self.algorithm not in _ALGORITHMS:
            raise ValueError(f"Unknown algorithm {self.algorithm!r}; choose one of {', '.join(_ALGORITHMS)}")
        if not isinstance(self.adaptive, bool | np.bool_) and self.adaptive != "auto":
            raise ValueError(f"adaptive must be 'auto', True or False, not {self.adaptive!r}")

    def _bandwidth_for(self, X: Array) -> str | ArrayLike:
        return self.bandwidth

    def _place_windows(self, factors: Array | None) -> None:
        window = ParzenWindow(self._geometry, self._kernel, self._width, self._box)
        self.width_factors_, self._mixture = factors, mixture_of(window, self._rows, self._weights, factors)

    def _abramson_factors(self) -> Array:
        """Abramson's square-root law. Beyond two dimensions, Breiman's: each window holds about as many rows."""
        self._place_windows(None)
        pilot = self._mixture.log_density(self._rows, 1e-4, 0.0, self.n_jobs)
        pilot -= np.average(pilot, weights=self._weights)
        pilot /= -max(self._rows.shape[1], 2)
        return np.exp(pilot, out=pilot)

    def _log_density(self, queries: Array) -> Array:
        self._check_parameters()
        return self._mixture.log_density(queries, self.rtol, self.atol, self.n_jobs)

    def _widths(self) -> Array:
        factors = self.width_factors_
        return np.broadcast_to(self._width if factors is None else self._width * factors, len(self._rows))

    def _outline(self, column: int) -> tuple[Array, Array]:
        chosen, ends = sample_numbers(len(self._rows), 4096), rows_of(self._rows).extremes()[:, column]
        values, widths = self._rows.take(chosen, axis=0)[:, column], self._widths()[chosen]
        widths = np.append(widths, widths[[values.argmin(), values.argmax()]])
        return np.append(values, ends), widths * 1.05 * self._kernel.extent(1e-4) * self._geometry.column_units()[
            column
        ]

    def _line(self) -> Line:
        check_is_fitted(self)
        if self.n_features_in_ != 1:
            raise ValueError(f"cdf, sf and quantile need a density of one column, not {self.n_features_in_}")
        factors = 1.0 if self.width_factors_ is None else self.width_factors_
        widths = self._width * factors * self._geometry.column_units()[0]
        values = whole(self._rows, "cdf, sf and quantile")[:, 0]
        return Line.through(values, widths, self._weights, self._kernel, self._box, self.n_jobs)


def _values(given: ArrayLike, name: str) -> Array:
    refuse_dask(given, name)
    values = np.asarray(given, np.float64)
    if np.isnan(values).any():
        raise ValueError(f"{name} contains NaN")
    return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
