"""Probabilities under a Parzen estimate of one column."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.optimize.elementwise import find_root

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import checkpoint, run
from vicinal.density.box import Box
from vicinal.density.kernels import GAUSSIAN, Kernel
from vicinal.density.sums import MOST_WIDTHS

_QUERIES, _ROWS = 16, 4096
# A condensed line errs by some 1e-16, which is too much for a probability below this.
_TAIL = 1e-4
_SHORT_GAUSSIAN = replace(GAUSSIAN, reach=9.0)
# Chebyshev's nodes in a cell from 0 to 1, rounded so that adding a cell's number to them is exact.
_NODES = np.round(512 * (1 + chebyshev.chebpts1(16))) / 1024
_FROM_MOMENTS = np.linalg.inv(chebyshev.chebvander(2 * _NODES - 1, len(_NODES) - 1))


@dataclass(frozen=True)
class Line:
    """Windows of these widths at these rising centres. The upper tail is the lower tail of the mirrored line."""

    centres: Array
    widths: Array
    shares: Array
    kernel: Kernel
    box: Box
    n_jobs: int | None

    @classmethod
    def through(cls, values: Array, widths: Any, weights: Array | None, *rest: Any) -> "Line":
        """From values in any order, and one width for all or one for each."""
        if weights is None and not np.ndim(widths):
            centres, counts = np.unique(values, return_counts=True)
            return cls(centres, np.broadcast_to(widths, len(centres)), counts / len(values), *rest)
        order, weights = np.argsort(values), np.ones(len(values)) if weights is None else weights
        return cls(values[order], np.broadcast_to(widths, len(order))[order], weights[order] / weights.sum(), *rest)

    def mirrored(self) -> "Line":
        box = Box(-self.box.high, -self.box.low)
        return Line(-self.centres[::-1], self.widths[::-1], self.shares[::-1], self.kernel, box, self.n_jobs)

    @functools.cached_property
    def reach(self) -> float:
        return self.kernel.reach * float(self.widths.max())

    @functools.cached_property
    def _below(self) -> Array:
        return np.append(0.0, np.cumsum(self.shares))

    @functools.cached_property
    def _by_width(self) -> list[tuple[float, "Line"]]:
        """If there are a few widths, the share and the line of each."""
        widths, parts = np.unique(self.widths), []
        for width in widths if 1 < len(widths) <= MOST_WIDTHS else ():
            centres, own, shares = (each[self.widths == width] for each in (self.centres, self.widths, self.shares))
            parts.append((shares.sum(), replace(self, centres=centres, widths=own, shares=shares / shares.sum())))
        return parts

    @functools.cached_property
    def _condensed(self) -> "Line | None":
        """For Gaussians of one width: the rows of each crowded cell, no wider than that, give way to a few nodes.

        The nodes' shares have the rows' moments, and so the same sum of any function that a polynomial fits.
        """
        width = float(self.widths[0])
        cell = math.ldexp(0.5, math.frexp(width)[1])
        if self.kernel is not GAUSSIAN or np.ptp(self.widths) or not cell > 1e-290:
            return None
        places = self.centres.clip(-cell * 2.0**42, cell * 2.0**42) / cell
        numbers = np.floor(places)
        starts = np.flatnonzero(np.diff(numbers, prepend=-np.inf))
        sizes = np.diff(starts, append=len(numbers))
        is_crowded = (sizes > len(_NODES)) & (np.abs(numbers[starts]) < 2.0**42)
        x, moments = 2 * (places - numbers) - 1, []
        term, following = self.shares, self.shares * x
        for _ in _NODES:
            moments.append(np.add.reduceat(term, starts)[is_crowded])
            term, following = following, 2 * x * following - term
        stays = ~is_crowded.repeat(sizes)
        centres = np.append(self.centres[stays], (numbers[starts[is_crowded], None] + _NODES) * cell)
        shares = np.append(self.shares[stays], np.einsum("mc,mn->cn", moments, _FROM_MOMENTS))
        order, widths = np.argsort(centres), np.broadcast_to(width, len(centres))
        return Line(centres[order], widths, shares[order], _SHORT_GAUSSIAN, self.box, self.n_jobs)

    def cdf(self, values: Array, repeats: int = 1) -> Array:
        """`repeats` is the number of such calls to expect."""
        asked = values.size * repeats
        if asked < 8 or asked * len(self.centres) < 1 << 15:
            return self._sum(values)
        if self._by_width:
            total = sum(share for share, _ in self._by_width)
            return np.divide(sum(share * line.cdf(values, repeats) for share, line in self._by_width), total)
        if self._condensed is None:
            return self._sum(values)
        totals = self._condensed._sum(values)
        totals[totals < _TAIL] = self._sum(values[totals < _TAIL])
        return totals

    def _sum(self, values: Array) -> Array:
        low, high = float(self.box.low[0]), float(self.box.high[0])
        ends = np.clip(values, low, high).ravel()
        order = np.argsort(ends)
        ends, starts = ends[order], np.full(len(ends), low)
        totals = self._mass_between(starts, ends)
        for direction, wall in ((1, high), (-1, low)):
            for turn in itertools.count(direction, direction) if math.isfinite(wall) else ():
                first, last = self.box.image(starts, 0, turn), self.box.image(ends, 0, turn)
                added = self._mass_between(np.minimum(first, last), np.maximum(first, last))
                totals += added
                if math.isinf(high - low) or (added <= 1e-16 * totals).all():
                    break
        totals[order] = np.where(ends < high, np.minimum(totals, 1.0), 1.0)
        return totals.reshape(values.shape)

    def quantile(self, probabilities: Array) -> Array:
        """For probabilities up to a half. The root is sought in logarithms, which are nearly straight in the tails."""
        low = max(float(self.box.low[0]), float((self.centres - self.kernel.reach * self.widths).min()))
        high = min(float(self.box.high[0]), float(self.centres[-1]) + self.reach)
        if not probabilities.size:
            return probabilities

        def excess(values: Array, wanted: Array) -> Array:
            # A tie counts as too high, so that the least value wins where the density is 0.
            logs = np.log(np.maximum(self.cdf(values, 16), 5e-324) / wanted)
            return np.where(logs == 0, 1e-17, logs)

        with np.errstate(over="ignore"):
            tolerances: Any = {"xatol": 1e-300, "xrtol": 1e-13}
            found = find_root(excess, (low, high), args=(np.maximum(probabilities, 1e-300),), tolerances=tolerances)
        end = low if self.kernel.reach <= 1 else self.box.low[0]
        return np.where(probabilities > 0, np.where(found.status == -1, low, found.x), end)

    def _mass_between(self, starts: Array, stops: Array) -> Array:
        """Neighbouring intervals should be alike, since a few are taken together against all rows within reach."""
        totals = np.zeros(len(stops))

        def add(batch: slice) -> None:
            start, stop = starts[batch, None], stops[batch, None]
            first, last = np.searchsorted(self.centres, [start.min() - self.reach, stop.max() + self.reach])
            last = min(last + 1, len(self.centres))
            if start.max() == -math.inf:
                first = np.searchsorted(self.centres, stop.min() - self.reach)
                totals[batch] = self._below[first]
            for at in range(first, last, _ROWS):
                checkpoint()
                rows = slice(at, min(at + _ROWS, last))
                centres, widths = self.centres[rows], self.widths[rows]
                lower = (start[:1] if start.min() == start.max() else start) - centres
                masses = self.kernel.mass_between(lower / widths, (stop - centres) / widths)
                totals[batch] += (masses * self.shares[rows]).sum(axis=1)

        run(add, spans(len(stops), max(_QUERIES, _QUERIES * _ROWS // len(self.centres))), self.n_jobs)
        return totals
