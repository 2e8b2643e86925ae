"""Weighted rows, and the summaries of them that choosing a width starts from."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from vicinal._data.sampling import sample_numbers, sample_of
from vicinal._data.validation import column_extremes
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.blas import single_threaded

# Rows whose correlation matrix has an eigenvalue below this lie in a plane, but for rounding.
_FLAT = 1e-10
# A value with more than this many times the weight of the values around it is a spike, and no sign of a narrow peak.
SPIKE = 4
# Values may heap on the multiples of so many rounding steps.
_HEAPS = (2, 5, 10)
# A value is wild if it lies beyond the middle nine tenths of its column by this many times their range.
_FENCE = 3
# Values that differ by arithmetic's rounding lie in groups of at most so many, this many times closer than all others.
_NOISE_GROUP, _NOISE_RATIO = 64, 1e3


class NoSpreadWarning(UserWarning):
    """The rows do not vary in some direction, so they have no density, and the width there is a convention."""


def warn_of_no_spread(cause: str, outcome: str) -> None:
    warnings.warn(f"X has no spread in some direction: {cause}. {outcome}", NoSpreadWarning, stacklevel=2)


@dataclass(frozen=True)
class Column:
    """Distinct values in order, with their shares of the weight."""

    values: Array
    shares: Array
    count: float  # of independent rows that these are worth

    @property
    def is_crowded(self) -> bool:
        return 2 * len(self.values) < self.count

    def quartile_spread(self) -> float:
        """The interquartile range, with NumPy's interpolation if the weights are equal."""
        ranks = np.cumsum(self.shares) * self.count
        places = np.array([0.25, 0.75]) * (self.count - 1)
        below, above = (
            self.values[np.searchsorted(ranks, np.floor(places) + offset).clip(0, len(ranks) - 1)]
            for offset in (0.5, 1.5)
        )
        low, high = below + (above - below) * (places % 1)
        return float(high - low)

    def deviation(self) -> float:
        unit = self.values[-1] - self.values[0]
        offsets = (self.values - self.values[np.argmax(self.shares)]) / unit
        offsets -= np.einsum("i,i", offsets, self.shares)
        variance = np.einsum("i,i,i", offsets, offsets, self.shares) / max(1 - 1 / self.count, 0.5)
        return float(unit * math.sqrt(variance))

    def robust_deviation(self, quartiles_per_deviation: float = 1.349) -> float:
        return min(self.deviation(), self.quartile_spread() / quartiles_per_deviation or math.inf)

    @functools.cached_property
    def finest_step(self) -> float:
        """What the values were rounded to. If they were not, it is too small to matter."""
        lower = sample_of(np.arange(len(self.values) - 1), 1 << 16)
        gaps = self.values[lower + 1] - self.values[lower]
        repeats = np.minimum(self.shares[lower + 1], self.shares[lower])
        order = np.argsort(gaps)
        ranks = np.cumsum(repeats[order])
        return float(gaps[order[np.searchsorted(ranks, ranks[-1] / 10)]])

    @functools.cached_property
    def step(self) -> float:
        """The finest step, or a multiple of it on which the values heap, as when some ages are given to five years."""
        best = 1
        if self.is_crowded:
            noises = {multiple: self._noise(self._levelled(multiple), multiple) for multiple in (1, *_HEAPS)}
            for multiple in _HEAPS:
                if noises[multiple] < noises[best] / 3:
                    best = multiple
        return best * self.finest_step

    @functools.cached_property
    def _towers(self) -> Array:
        """The places of the values that stand above all near them, heaps included, by more than chance allows."""
        shares, reach = self.shares, max(_HEAPS)
        if not self.is_crowded or len(shares) <= 2 * reach:
            return np.empty(0, np.intp)
        around = _greatest_neighbor(shares, reach)
        return np.flatnonzero(shares > 1.5 * around + 4 * np.sqrt(around / self.count))

    def _levelled(self, steps: int) -> Array:
        """The shares, with each tower's replaced by the mean of those so many places to either side."""
        if not len(towers := self._towers):
            return self.shares
        shares, sides = self.shares.copy(), towers + np.array([[-steps], [steps]])
        shares[towers] = shares[np.where((sides >= 0) & (sides < len(shares)), sides, sides[::-1])].mean(axis=0)
        return shares

    def _noise(self, shares: Array, steps: int) -> float:
        """Half the sum of squared differences between the shares of values that lie so many finest steps apart."""
        values, least = self.values, (steps - 0.5) * self.finest_step
        partners: Array | slice = slice(1, None)
        if steps > 1:
            partners = np.searchsorted(values, values[:-1] + least).clip(np.arange(1, len(values)), len(values) - 1)
        gaps = values[partners] - values[:-1]
        is_pair = (gaps < (steps + 0.5) * self.finest_step) & ((gaps >= least) | (steps == 1))
        del gaps
        return float(np.square(shares).sum() - (shares[partners][is_pair] * shares[:-1][is_pair]).sum())

    def without_repeats(self) -> Self:
        """With spikes cut down, and counting rows by how much neighbouring values differ in weight.

        Rounding gives neighbouring values similar weights, whose differences are noise of variance 1/n in all.
        Copying rows gives them no neighbours, and n comes out as the number of originals.
        """
        levelled = self._levelled(steps := round(self.step / self.finest_step))
        shares = np.minimum(levelled, SPIKE * _greatest_neighbor(levelled, 2))
        shares /= (kept := shares.sum())
        noise = self._noise(shares, steps)
        if self.is_crowded:  # second differences, to which the density's own slope adds nothing
            noise = max((4 * noise - self._noise(shares, 2 * steps)) / 3, 1 / self.count)
        return type(self)(self.values, shares, max(min(self.count * kept, 1 / noise), 2.0))


def _greatest_neighbor(shares: Array, reach: int) -> Array:
    around = np.zeros(len(shares))
    for shift in range(1, reach + 1):
        np.maximum(around[shift:], shares[:-shift], out=around[shift:])
        np.maximum(around[:-shift], shares[shift:], out=around[:-shift])
    return around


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


class Sample:
    """Rows with weights above 0. Weights are importances: scaling them all changes nothing."""

    def __init__(self, rows: Array, weights: Array | None) -> None:
        self.rows, self.weights, self.dimension = rows, weights, rows.shape[1]
        # Kish's effective sample size.
        self.count = float(len(rows) if weights is None else weights.sum() ** 2 / (weights**2).sum())

    def part(self, numbers: Array) -> "Sample":
        return Sample(self.rows[numbers], None if self.weights is None else self.weights[numbers])

    def thinned(self, most: int) -> "Sample":
        return self.part(sample_numbers(len(self.rows), most))

    def mapped(self, function: Callable[[Array], Array]) -> "Sample":
        return Sample(function(self.rows), self.weights)

    @functools.cached_property
    def quanta(self) -> Array:
        """What to round each column to, so that values such as 0.1 + 0.2 and 0.3 become one. 0 if it has none such."""
        columns = np.sort(self.thinned(max((1 << 17) // (self.dimension + 15), 64)).rows.T)
        gaps = np.sort(np.diff(columns))
        has_break = ((gaps[:, 1:] / _NOISE_RATIO > gaps[:, :-1]) & (gaps[:, :-1] > 0)).any(axis=1)
        quanta = np.zeros(self.dimension)
        quanta[has_break] = [_quantum(values) for values in columns[has_break]]
        return quanta

    def denoised(self) -> "Sample":
        return self.mapped(functools.partial(rounded, self.quanta)) if self.quanta.any() else self

    def outline(self) -> Array:
        """A few of the rows, between their columns' least and greatest values."""
        return np.vstack([self.extremes[0], self.thinned(1024).rows, self.extremes[1]])

    def fences(self) -> tuple[Array, Array]:
        low, high = np.quantile(self.thinned(1024).rows, [0.05, 0.95], axis=0, method="nearest")
        reach = np.where(high > low, _FENCE * (high - low), np.inf)
        return low - reach, high + reach

    def tame(self, most: int) -> "Sample":
        """Itself if no row has a wild value. Else up to `most` of the other rows, if those still span the columns."""
        (low, high), pieces = self.fences(), spans(len(self.rows), 1 + (1 << 20) // self.dimension)
        is_tame = np.concatenate([((self.rows[at] >= low) & (self.rows[at] <= high)).all(axis=1) for at in pieces])
        if is_tame.all() or is_tame.sum() <= 2 * self.dimension:
            return self
        rest = self.part(sample_of(np.flatnonzero(is_tame), most))
        return rest if rest.ranges.all() else self

    def column(self, number: int) -> Column:
        if self.weights is None:
            values = np.sort(self.rows[:, number])
            is_last = np.append(values[:-1] != values[1:], True)
            if is_last.all():
                return Column(values, np.broadcast_to(1 / len(values), len(values)), self.count)
            values, totals = values[is_last], np.diff(np.flatnonzero(is_last), prepend=-1)
        else:
            values, places = np.unique(self.rows[:, number], return_inverse=True)
            totals = np.bincount(places, self.weights)
        return Column(values, totals / totals.sum(), self.count)

    @functools.cached_property
    def extremes(self) -> tuple[Array, Array]:
        return column_extremes(self.rows)

    @functools.cached_property
    def ranges(self) -> Array:
        """Of each column. One that rounding alone could explain counts as 0."""
        low, high = self.extremes
        return np.where(high - low > 4 * np.spacing(np.abs(high)), high - low, 0.0)

    @functools.cached_property
    def _products(self) -> Array:
        """Covariances in units of the ranges, where no square overflows. Only variances, if the rows are too few."""
        units = np.where(self.ranges > 0, self.ranges, np.inf)[:, None]
        shares = np.ones(len(self.rows)) if self.weights is None else self.weights
        shares, pieces = shares / shares.sum(), list(spans(len(shares), 1 + (1 << 20) // self.dimension))
        is_wide, products = len(self.rows) <= self.dimension, np.zeros(())

        def columns(piece: slice) -> Array:
            offsets = np.subtract(self.rows[piece].T, self.rows[0, :, None], order="C")
            return np.divide(offsets, units, out=offsets)

        first = columns(pieces[0])
        mean = sum(np.einsum("ij,j->i", columns(piece) if piece.start else first, shares[piece]) for piece in pieces)
        with single_threaded():
            for piece in pieces:
                offsets = columns(piece) if piece.start else first
                offsets -= np.reshape(mean, (-1, 1))
                offsets *= np.sqrt(shares[piece])
                products = products + (np.square(offsets).sum(axis=1) if is_wide else offsets @ offsets.T)
        return products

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
            with single_threaded():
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
        if not varies.any():
            self.warn_if_constant("Each is taken to have a spread of 1.")
            return np.ones(self.dimension)
        self.warn_if_constant("They get the geometric mean of the other columns' widths.")
        return np.where(varies, widths, np.exp(np.log(widths[varies]).mean()))


def listed(numbers: Array) -> str:
    return f"[{', '.join(map(str, numbers[:10]))}{', ...' if len(numbers) > 10 else ''}]"
