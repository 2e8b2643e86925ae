"""Weighted rows, and the summaries of them that choosing a width starts from."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np

from vicinal._data import AnyRows, rows_of
from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.density.marginal import Marginal

# Rows whose correlation matrix has an eigenvalue below this lie in a plane, but for rounding.
_FLAT = 1e-10
# A value is an outlier if it lies beyond the middle nine tenths of its column by this many times their range.
_FENCE = 3
# Values that differ by arithmetic's rounding lie in groups of at most so many, this many times closer than all others.
_NOISE_GROUP, _NOISE_RATIO = 64, 1e3


class NoSpreadWarning(UserWarning):
    """The rows do not vary in some direction, so they have no density, and the width there is a convention."""


def warn_of_no_spread(cause: str, outcome: str) -> None:
    warnings.warn(f"X has no spread in some direction: {cause}. {outcome}", NoSpreadWarning, stacklevel=2)


def _quantum(values: Array) -> float:
    """A power of ten that is far above the noise in some sorted values and far below their other gaps, or else 0."""
    values = values[np.append(True, values[1:] > values[:-1])]
    gaps = np.diff(values)
    ranked = np.sort(gaps)
    for at in np.flatnonzero(ranked[1:] / _NOISE_RATIO > ranked[:-1])[::-1]:
        noise, sizes = ranked[at], np.diff(np.flatnonzero(np.r_[True, gaps > ranked[at], True]))
        is_tiny = noise < 1e-11 * np.quantile(np.abs(values), 0.75, method="lower")
        # One close group beside an outlier is the data itself.
        if sizes.max() <= _NOISE_GROUP and noise > 1e-290 and (is_tiny or np.count_nonzero(sizes > 1) >= 4):
            return 10.0 ** round(math.log10(noise) + min(math.log10(ranked[at + 1]) - math.log10(noise), 8) / 2)
    return 0.0


def rounded(quanta: Array, rows: Array) -> Array:
    """To multiples of each column's quantum, where that is not 0."""
    if not quanta.any():
        return rows
    with np.errstate(all="ignore"):
        multiples = rows / quanta
        return np.where(np.abs(multiples) < 2.0**52, np.rint(multiples) * quanta, rows)


class WeightedRows:
    """Rows with weights above 0. Weights are importances: scaling them all changes nothing."""

    def __init__(self, rows: AnyRows, weights: Array | None) -> None:
        self.rows, self.weights, self.dimension = rows_of(rows), weights, rows.shape[1]
        # Kish's effective sample size.
        self.count = float(len(rows) if weights is None else weights.sum() ** 2 / (weights**2).sum())

    def part(self, numbers: Array) -> "WeightedRows":
        return WeightedRows(self.rows.take(numbers), None if self.weights is None else self.weights[numbers])

    def thinned(self, most: int) -> "WeightedRows":
        is_small = self.rows.in_memory and len(self.rows) <= most
        return self if is_small else self.part(sample_numbers(len(self.rows), most))

    def mapped(self, function: Callable[[Array], Array]) -> "WeightedRows":
        return WeightedRows(self.rows.map(function), self.weights)

    @functools.cached_property
    def quanta(self) -> Array:
        """What to round each column to, so that values such as 0.1 + 0.2 and 0.3 become one. 0 if it has none such."""
        columns = self.thinned(max((1 << 17) // (self.dimension + 15), 64)).rows.read().T.copy()
        columns.sort()
        gaps, quanta = columns[:, 1:] - columns[:, :-1], np.zeros(self.dimension)
        gaps.sort()
        ranked = gaps.ravel()  # NumPy is slow on short lines. A break across two only costs a closer look.
        breaks = np.flatnonzero((ranked[1:] / _NOISE_RATIO > ranked[:-1]) & (ranked[:-1] > 0))
        for column in {at // gaps.shape[1] for at in breaks.tolist()}:
            quanta[column] = _quantum(columns[column])
        return quanta

    def denoised(self) -> "WeightedRows":
        return self.mapped(functools.partial(rounded, self.quanta)) if self.quanta.any() else self

    def without_outliers(self, most: int) -> "WeightedRows":
        """Itself if no row has an outlier. Else up to `most` of the other rows, if those still span the columns."""
        low, high = np.quantile(self.thinned(1024).rows.read(), [0.05, 0.95], axis=0, method="nearest")
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        ends = self.rows.extremes()
        if ((ends >= low - reach) & (ends <= high + reach)).all():
            return self

        def find_outliers(piece: Array, span: slice) -> Array:
            return span.start + np.flatnonzero(((piece < low - reach) | (piece > high + reach)).any(axis=1))

        outliers = np.concatenate(list(self.rows.each(find_outliers)))
        if len(self.rows) - len(outliers) <= 2 * self.dimension:
            return self
        ranks = sample_numbers(len(self.rows) - len(outliers), most)
        rest = self.part(ranks + np.searchsorted(outliers - np.arange(len(outliers)), ranks, "right"))
        return rest if rest.ranges.all() else self

    def marginal(self, number: int) -> Marginal:
        """It holds every value, so rows that are not in memory must be thinned first."""
        values = self.rows.read()[:, number]
        if self.weights is None:
            values = np.sort(values)
            is_last = np.append(values[:-1] != values[1:], True)
            if is_last.all():
                return Marginal(values, np.broadcast_to(1 / len(values), len(values)), self.count)
            values, totals = values[is_last], np.diff(np.flatnonzero(is_last), prepend=-1)
        else:
            values, places = np.unique(values, return_inverse=True)
            totals = np.bincount(places, self.weights)
        return Marginal(values, totals / totals.sum(), self.count)

    @functools.cached_property
    def ranges(self) -> Array:
        """Of each column. One that rounding alone could explain counts as 0."""
        low, high = self.rows.extremes()
        return np.where(high - low > 4 * np.spacing(np.abs(high)), high - low, 0.0)

    @functools.cached_property
    def _products(self) -> Array:
        """Covariances in units of the ranges, where no square overflows. Only variances, if the rows are too few."""
        origin, units = self.rows.extremes()[0, :, None], np.where(self.ranges > 0, self.ranges, np.inf)[:, None]
        total, is_wide = (
            len(self.rows) if self.weights is None else self.weights.sum(),
            len(self.rows) <= self.dimension,
        )

        def columns(piece: Array) -> Array:
            return np.subtract(piece.T, origin, order="C") / units

        def sums(piece: Array, _: slice, weights: Array | float = 1.0) -> Array:
            return (columns(piece) * weights).sum(axis=1, keepdims=True)

        def products(piece: Array, _: slice, weights: Array | float = 1.0) -> Array:
            offsets = (columns(piece) - mean) * np.sqrt(weights)
            if is_wide:
                return np.square(offsets).sum(axis=1)
            with single_threaded(offsets.size * self.dimension):
                return offsets @ offsets.T

        mean = sum(self.rows.each(sums, self.weights)) / total
        return np.divide(sum(self.rows.each(products, self.weights)), total)

    def deviations(self) -> Array:
        variances = self._products if self._products.ndim == 1 else self._products.diagonal()
        return self.ranges * np.sqrt(variances / max(1 - 1 / self.count, 0.5))

    def correlation_root(self) -> Array | None:
        """R with RᵀR the correlation matrix, or None, with a warning, if the rows lie in a plane. All columns vary."""
        cause = f"{len(self.rows)} rows cannot span {self.dimension} columns"
        if len(self.rows) > self.dimension:
            roots = np.sqrt(self._products.diagonal()).clip(1e-150)
            correlations = self._products / roots / roots[:, None]
            np.fill_diagonal(correlations, 1.0)
            with single_threaded(self.dimension**3):
                values, vectors = np.linalg.eigh(correlations)
            if values[0] > _FLAT:
                return np.sqrt(values)[:, None] * vectors.T
            involved = np.flatnonzero(np.abs(vectors[:, values <= _FLAT]).max(axis=1) > 1e-6)
            cause = f"columns {listed(involved)} are linearly dependent"
        warn_of_no_spread(cause, "The window ignores correlations.")
        return None

    def warn_if_constant(self, outcome: str) -> None:
        if not self.ranges.all():
            warn_of_no_spread(f"columns {listed(np.flatnonzero(self.ranges == 0))} are constant", outcome)

    def filled(self, widths: Array) -> Array:
        """Widths for each column, of which the constant columns' are replaced, with a warning."""
        varies = self.ranges > 0
        if varies.all():
            return widths
        if not varies.any():
            self.warn_if_constant("Each is taken to have a spread of 1.")
            return np.ones(self.dimension)
        self.warn_if_constant("They get the geometric mean of the other columns' widths.")
        return np.where(varies, widths, np.exp(np.log(widths[varies]).mean()))


def listed(numbers: Array) -> str:
    return f"[{', '.join(map(str, numbers[:10]))}{', ...' if len(numbers) > 10 else ''}]"
