"""The histogram: p(x) = (k/n) / V, in bins that are fixed in advance."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.density.bins import place_in_bins
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal.classify.estimator import State, atomic
from vicinal.density import plug_in
from vicinal.density.base import Density
from vicinal.density.box import Box
from vicinal.density.marginal import Marginal
from vicinal.density.weighted_rows import WeightedRows

_MOST_BINS = 10_000_000
# For any density, the best bin in one dimension is about this many of the best Gaussian window's deviations wide.
_BIN_PER_DEVIATION = 3.49 / 1.06
# In long tails, bins are joined until they hold about so many rows.
_JOINED_ROWS = 16


class HistogramDensity(Density):
    """The share of the rows in a bin, over its volume. Only occupied bins are stored, so any dimension fits.

    Parameters
    ----------
    bins : "auto", int, or for each column an int or an array of edges, default="auto"
        "auto" gives each column a bin width from its data, in whole rounding steps if it has any. A number divides the
        column's range evenly. A bin includes its lower edge, and the last one its upper edge too.
    bounds : (low, high), or such a pair for each column, optional
        Known limits, with None for no limit. No bin crosses them, and a number of bins divides the range between them.

    Attributes
    ----------
    edges_ : list with an ndarray for each column
        Under "auto", a run of empty bins is one bin, and the sparse bins in a single column's long tails are joined.
    bins_ : ndarray of shape (n_occupied, n_features)
        The occupied bins, each as its place along every column.
    shares_ : ndarray of shape (n_occupied,)
        The probability of each.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = HistogramDensity(bins=2).fit([[0.0], [1.0], [1.5], [4.0]])
    >>> np.exp(model.score_samples([[1.0], [3.0]]))
    array([0.375, 0.125])
    """

    _saved_attributes = ("edges_", "bins_", "shares_")
    _fixed_by_fit = ("bounds",)

    def __init__(self, bins: Any = "auto", *, bounds: Any = None) -> None:
        self.bins = bins
        self.bounds = bounds

    @atomic
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Count the rows in each bin. Only the ratios of the weights matter."""
        rows, weights = self._training_rows(X, sample_weight)
        self._box = Box.of(self.bounds, rows.shape[1])
        self._box.check_holds(rows)
        choose = _automatic_edges if isinstance(self.bins, str) and self.bins == "auto" else self._given_edges
        self.edges_ = choose(WeightedRows(rows, weights), self._box)
        self._keys, totals = _totals_by(self._keys_of(rows), weights)
        self.bins_, self.shares_ = self._bins_with(self._keys), totals / totals.sum()
        sides = zip(self.edges_, self.bins_.T, strict=True)
        self._log_volumes: Any = sum(np.log(edges[1:] - edges[:-1])[bins] for edges, bins in sides)
        return self

    def _restore(self, state: State) -> None:
        corners = np.column_stack([edges[bins] for edges, bins in zip(self.edges_, self.bins_.T, strict=True)])
        self.set_params(bins=self.edges_).fit(corners, sample_weight=self.shares_)

    def _given_edges(self, sample: WeightedRows, box: Box) -> list[Array]:
        bins: Any = [self.bins] * sample.dimension if np.isscalar(self.bins) or self.bins is None else self.bins
        if sample.dimension == 1 and len(bins) > 1:
            bins = [bins]
        if len(bins) != sample.dimension:
            raise ValueError(f"bins must have an entry for each of the {sample.dimension} columns, not {len(bins)}")
        (least, most), all_edges = sample.rows.extremes(), []
        if any(np.ndim(each) == 0 and math.isinf(box.high[at] - box.low[at]) for at, each in enumerate(bins)):
            margins = (sample.filled(sample.ranges) - sample.ranges) / 2
        else:
            margins = np.zeros(sample.dimension)
        for at, each in enumerate(bins):
            if isinstance(each, int | np.integer) and 1 <= each <= _MOST_BINS:
                low = box.low[at] if math.isfinite(box.low[at]) else least[at] - margins[at]
                high = box.high[at] if math.isfinite(box.high[at]) else most[at] + margins[at]
                edges = np.linspace(low, high, each + 1)
            else:
                edges = np.array(each, np.float64) if np.ndim(each) == 1 else np.empty(0)
            if len(edges) < 2 or not np.isfinite(edges).all() or not (edges[1:] > edges[:-1]).all():
                raise ValueError(f"bins must be 'auto', from 1 to {_MOST_BINS:,}, or finite rising edges, not {each!r}")
            if not box.low[at] <= edges[0] <= least[at] <= most[at] <= edges[-1] <= box.high[at]:
                raise ValueError(
                    f"The edges of column {at} must cover its values, {least[at]:g} to {most[at]:g}, within bounds"
                )
            all_edges.append(edges)
        return all_edges

    def _keys_of(self, rows: Array) -> Array:
        """Something that sorts, for each row's bin: an integer where one is long enough, and else bytes."""
        bins, sizes = np.empty(rows.shape, np.int32), [len(edges) + 1 for edges in self.edges_]
        for column, edges in enumerate(self.edges_):
            place_in_bins(frozen(rows), column, frozen(edges), bins)
        if math.prod(sizes) >= 1 << 62:
            return bins.view(np.dtype((np.void, 4 * len(sizes)))).ravel()
        keys = bins[:, -1].astype(np.int64)
        for column in reversed(range(len(sizes) - 1)):
            keys *= sizes[column]
            keys += bins[:, column]
        return keys

    def _bins_with(self, keys: Array) -> Array:
        if keys.dtype.kind == "V":
            return keys.view(np.int32).reshape(len(keys), -1).copy()
        sizes = [len(edges) + 1 for edges in self.edges_]
        return (keys[:, None] // np.cumprod([1, *sizes[:-1]]) % sizes).astype(np.int32)

    def _log_density(self, queries: Array) -> Array:
        found = np.empty(len(queries))
        for span in spans(len(queries), 1 + (1 << 20) // queries.shape[1]):
            keys = self._keys_of(queries[span])
            places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            log_heights = np.log(self.shares_[places]) - self._log_volumes[places]
            found[span] = np.where(self._keys[places] == keys, log_heights, -np.inf)
        return found

    def _outline(self, column: int) -> tuple[Array, Array]:
        edges, bins = self.edges_[column], np.unique(self.bins_[:, column])
        return np.append(edges[bins], edges[bins + 1]), np.tile(np.diff(edges)[bins], 2)


def _totals_by(keys: Array, weights: Array | None) -> tuple[Array, Array]:
    """The distinct keys in order, and the weight of each."""
    if keys.dtype.kind != "V" and keys.max() < 4 * len(keys):
        totals = np.bincount(keys, weights)
        return np.flatnonzero(totals), totals[totals > 0]
    if weights is None:
        return np.unique(keys, return_counts=True)
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, weights)


def _automatic_edges(sample: WeightedRows, box: Box) -> list[Array]:
    sample = sample.denoised()
    columns, widths = [sample.marginal(at) for at in range(sample.dimension)], np.zeros(sample.dimension)
    for at in np.flatnonzero(sample.ranges):
        count, step = columns[at].without_repeats().count, columns[at].step
        deviation = plug_in.default_width(columns[at], box.low[at], box.high[at], plug_in.ROUGH)
        width = _BIN_PER_DEVIATION * deviation * count ** (0.2 - 1 / (sample.dimension + 2))
        # Bins that held now three and now four of the possible values would show teeth that are not there.
        widths[at] = max(math.floor(width / step + 0.3), 1) * step if width < 1e6 * step else width
    edges = list(map(_occupied_edges, columns, sample.filled(widths), box.low, box.high))
    return edges if sample.dimension > 1 else [_joined_in_tails(columns[0], edges[0])]


def _joined_in_tails(column: Marginal, edges: Array) -> Array:
    """The share of rows alone in their bins is the chance that a new row finds its bin empty (Good, 1953)."""
    places = np.repeat(np.arange(len(edges) - 1), _values_in_bins(column, edges))
    counts = np.bincount(places, column.shares * column.count, len(edges) - 1)
    if np.count_nonzero((counts > 0) & (counts < 1.5)) < max(_JOINED_ROWS, column.count / 100):
        return edges
    is_full, passed = counts >= _JOINED_ROWS, np.diff(np.cumsum(counts) // _JOINED_ROWS, prepend=0) > 0
    return edges[np.r_[True, passed[:-1] | is_full[1:], True]]


def _occupied_edges(column: Marginal, width: float, low: float, high: float) -> Array:
    """Edges lie halfway between rounded values, and are counted from the middle, since outliers cost digits."""
    origin = column.median() - (min(column.step, width) if len(column.values) > 1 else width) / 2
    bins = column.values - origin
    bins = _once_each(np.floor(np.divide(bins, width, out=bins), out=bins))
    # The neighbours are there in case rounding puts a value across an edge.
    edges = origin + _once_each(np.sort(bins[:, None] + np.arange(-1, 3), axis=None)) * width
    ends = np.nextafter(column.values[[0, -1]], [-np.inf, np.inf])  # for values so large that they swallow a width
    edges = _once_each(np.concatenate([[min(edges[0], ends[0])], edges, [max(edges[-1], ends[1])]]))
    # A bound takes the place of the edge that would leave a sliver beside it.
    inner = edges[(edges > low + width / 4) & (edges < high - width / 4)]
    edges = np.concatenate(
        [[low][: int(edges[0] <= low + width / 4)], inner, [high][: int(edges[-1] >= high - width / 4)]]
    )
    is_occupied = _values_in_bins(column, edges) > 0
    return edges[np.append(is_occupied, False) | np.append(False, is_occupied)]


def _values_in_bins(column: Marginal, edges: Array) -> Array:
    """How many distinct values each holds. The outer bins take those beyond them."""
    below = column.values.searchsorted(edges)
    below[0], below[-1] = 0, len(column.values)
    return below[1:] - below[:-1]


def _once_each(ordered: Array) -> Array:
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]]])
