"""The distribution of one column, and what rounding has done to it: its step, heaps and spikes."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array

# A value with more than this many times the weight of the values around it is a spike, and no sign of a narrow peak.
SPIKE = 4
# Values may heap on the multiples of so many rounding steps.
_HEAPS = (2, 5, 10)


@dataclass(frozen=True)
class Marginal:
    """Distinct values in order, with their shares of the weight."""

    values: Array
    shares: Array
    count: float  # of independent rows that these are worth

    @property
    def is_tied(self) -> bool:
        return 2 * len(self.values) < self.count

    @property
    def is_even(self) -> bool:
        """Whether each value is that of one row, as in most columns. Then the shares are one number, broadcast."""
        return self.shares.strides == (0,)

    def median(self) -> float:
        """The lower of two."""
        if self.is_even:
            return float(self.values[(len(self.values) - 1) // 2])
        return float(self.values[np.searchsorted(np.cumsum(self.shares), 0.5 - 1e-9)])

    def quartile_spread(self) -> float:
        """The interquartile range, with NumPy's interpolation if the weights are equal."""
        if self.is_even:
            at, part = divmod((len(self.values) - 1) / 4, 1)
            (a, b), (c, d) = self.values[int(at) :][:2].tolist(), self.values[::-1][int(at) :][:2].tolist()
            return float((c + (d - c) * part) - (a + (b - a) * part))
        ranks = np.cumsum(self.shares) * self.count
        places = np.array([0.25, 0.75]) * (self.count - 1)
        below, above = (
            self.values[np.searchsorted(ranks, np.floor(places) + offset).clip(0, len(ranks) - 1)]
            for offset in (0.5, 1.5)
        )
        low, high = below + (above - below) * (places % 1)
        return float(high - low)

    def deviation(self) -> float:
        return self._deviation

    @functools.cached_property
    def _deviation(self) -> float:
        unit = self.values[-1] - self.values[0]
        offsets = self.values - (self.median() if self.is_even else self.values[np.argmax(self.shares)])
        offsets /= unit
        offsets -= np.einsum("i,i", offsets, self.shares)
        variance = np.einsum("i,i", np.square(offsets, out=offsets), self.shares) / max(1 - 1 / self.count, 0.5)
        return float(unit * math.sqrt(variance))

    def robust_deviation(self, quartiles_per_deviation: float = 1.349) -> float:
        return min(self.deviation(), self.quartile_spread() / quartiles_per_deviation or math.inf)

    @functools.cached_property
    def finest_step(self) -> float:
        """What the values were rounded to. If they were not, it is too small to matter."""
        lower = sample_numbers(len(self.values) - 1, 1 << (12 if self.is_even else 16))
        gaps = self.values[1:][lower] - self.values[lower]
        if self.is_even:
            gaps.partition(tenth := (len(gaps) - 1) // 10)
            return float(gaps[tenth])
        repeats = np.minimum(self.shares[lower + 1], self.shares[lower])
        order = np.argsort(gaps)
        ranks = np.cumsum(repeats[order])
        return float(gaps[order[np.searchsorted(ranks, ranks[-1] / 10)]])

    @functools.cached_property
    def step(self) -> float:
        """The finest step, or a multiple of it on which the values heap, as when some ages are given to five years."""
        best = 1
        if self.is_tied:
            noises = {multiple: self._noise(self._levelled(multiple), multiple) for multiple in (1, *_HEAPS)}
            for multiple in _HEAPS:
                if noises[multiple] < noises[best] / 3:
                    best = multiple
        return best * self.finest_step

    @functools.cached_property
    def _spikes(self) -> Array:
        """The places of the values that stand above all near them, heaps included, by more than chance allows."""
        shares, reach = self.shares, max(_HEAPS)
        if not self.is_tied or len(shares) <= 2 * reach:
            return np.empty(0, np.intp)
        around = _greatest_neighbor(shares, reach)
        return np.flatnonzero(shares > 1.5 * around + 4 * np.sqrt(around / self.count))

    def _levelled(self, steps: int) -> Array:
        """The shares, with each spike's replaced by the mean of those so many places to either side."""
        if not len(spikes := self._spikes):
            return self.shares
        shares, sides = self.shares.copy(), spikes + np.array([[-steps], [steps]])
        shares[spikes] = shares[np.where((sides >= 0) & (sides < len(shares)), sides, sides[::-1])].mean(axis=0)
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
        return self if self.is_even else self._without_repeats

    @functools.cached_property
    def _without_repeats(self) -> Self:
        levelled = self._levelled(steps := round(self.step / self.finest_step))
        shares = np.minimum(levelled, SPIKE * _greatest_neighbor(levelled, 2))
        shares /= (kept := shares.sum())
        noise = self._noise(shares, steps)
        if self.is_tied:  # second differences, to which the density's own slope adds nothing
            noise = max((4 * noise - self._noise(shares, 2 * steps)) / 3, 1 / self.count)
        return type(self)(self.values, shares, max(min(self.count * kept, 1 / noise), 2.0))


def _greatest_neighbor(shares: Array, reach: int) -> Array:
    around = np.zeros(len(shares))
    for shift in range(1, reach + 1):
        np.maximum(around[shift:], shares[:-shift], out=around[shift:])
        np.maximum(around[:-shift], shares[shift:], out=around[:-shift])
    return around
