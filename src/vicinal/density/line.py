"""Probabilities under a Parzen estimate of one column."""

import itertools
import math
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import checkpoint, run
from vicinal.density.box import Box
from vicinal.density.kernels import Kernel

_QUERIES, _ROWS = 16, 4096


class Line:
    """Windows of these widths at these centres. The upper tail is the lower tail of the mirrored line."""

    def __init__(
        self, centres: Array, widths: Array, weights: Array, kernel: Kernel, box: Box, n_jobs: int | None
    ) -> None:
        order = np.argsort(centres)
        self.centres, self.widths, self.shares = centres[order], widths[order], weights[order] / weights.sum()
        self.kernel, self.box, self.n_jobs = kernel, box, n_jobs
        self.reach = kernel.reach * float(widths.max())
        self._below = np.append(0.0, np.cumsum(self.shares))

    def mirrored(self) -> "Line":
        box = Box(-self.box.high, -self.box.low)
        return Line(-self.centres, self.widths, self.shares, self.kernel, box, self.n_jobs)

    def cdf(self, values: Array) -> Array:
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
            logs = np.log(np.maximum(self.cdf(values), 5e-324) / wanted)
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
