"""Gaussian sums in one to three dimensions, in time linear in the rows and the queries.

A Gaussian is the convolution of two narrower ones. In units of the bandwidth, with nodes g a step δ apart,

    exp(-(q - x)²/2) = δ √(2/π) Σ exp(-(q - g)²) exp(-(g - x)²),

to a *relative* 2 exp(-π²/2δ²) for every q and x, by Poisson's summation formula. So the rows are spread onto the nodes
once, and each query gathers from the nodes near it. All terms are positive. Cutting the bells short adds an absolute
error with a known bound, and a query whose sum is too small to bear it is left for the tree.
"""

import math

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._kernels.density.bins import bin_linearly
from vicinal._kernels.density.lattice import SPAN, Frame, gather, spread_rows
from vicinal._kernels.simd.elementary import POWER_ERROR
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import checkpoint, run, run_in_pieces

_MOST_NODES = 1 << 22
# Rows are spread in parts, each onto its own copy of the nodes. Their number must not depend on the threads.
_MOST_PARTS = 8
# The most that aliasing is allowed, so that its first term stays a bound on the rest.
_LOOSEST = 1e-2
# Building the tree takes as long as this many direct sums.
_TREE_COST = 100


class Lattice:
    """Sums of exp(-|q - x|²/2h²), each within rtol * sum + its absolute tolerance."""

    def __init__(self, points: Array, weights: Array | None, bandwidth: float, rtol: float, log_atol: float) -> None:
        self.points, self.weights, self.width = points, weights, points.shape[1]
        total = len(points) if weights is None else float(weights.sum())
        self.rtol = rtol
        # No sum exceeds the total weight, so an absolute tolerance is worth at least this relative one.
        budget = min(rtol + math.exp(min(log_atol - math.log(total), 0.0)), _LOOSEST)
        self.aliasing = budget / 2
        step = math.pi / math.sqrt(2 * math.log(2.02 * self.width / (self.aliasing - 2 * self.width * POWER_ERROR)))
        self.span = SPAN if budget > 5e-7 else 2 * SPAN
        self.spacing, self.slope = step * bandwidth, -step * step / math.log(2)
        self.factor = (step * math.sqrt(2 / math.pi)) ** self.width
        # Along one axis, the nodes cut from either bell have that bell below exp(-reach²), and the other sums to √2.
        self.cut = total * self.width * 2.9 * math.exp(-((step * self.span / 2) ** 2))

    def pays_for(self, queries: int) -> bool:
        """Costs are in pairs of a direct sum."""
        touch = 20 + self.span**self.width / 4
        return (queries + _TREE_COST) * len(self.points) > 2 * touch * (queries + len(self.points))

    def fill(self, queries: Array, log_atol: Array, log_sums: Array, n_jobs: int | None) -> Array:
        """Write the sums that can be vouched for, and return the numbers of the other queries."""
        unsure, outside = [], np.arange(len(queries))
        while len(outside) > 8 and self.pays_for(len(outside)):
            waiting = queries if len(outside) == len(queries) else queries[outside]
            sums = self._sums_around(waiting, n_jobs)
            with np.errstate(over="ignore"):
                allowed = sums * (self.rtol / (1 + self.rtol)) + np.exp(log_atol[outside])
                log_sums[outside] = np.log(np.maximum(sums, self.cut))
            missed = np.isnan(sums)
            unsure.append(outside[sums * self.aliasing + self.cut > allowed])
            outside, covered = outside[missed], len(missed) - int(missed.sum())
            if covered < len(outside) / 64 or not self.pays_for(min(covered, len(outside)) - _TREE_COST):
                break
        return np.concatenate([*unsure, outside])

    def _sums_around(self, queries: Array, n_jobs: int | None) -> Array:
        """Sums on one lattice, which covers all the queries or else those around a central one. NaN for the rest."""
        frame, shape = self._frame(queries)
        nodes, sums = self._spread(frame, shape, n_jobs), np.empty(len(queries))

        def read(piece: slice) -> None:
            gather(frame, frozen(queries[piece]), nodes, np.ones(6 * SPAN), sums[piece])

        run_in_pieces(read, len(queries), 32 + self.span**self.width // 4, n_jobs)
        return sums * self.factor

    def _frame(self, queries: Array) -> tuple[Frame, tuple[int, ...]]:
        low, high = np.array([(column.min(), column.max()) for column in queries.T]).T
        # Any row whose bell meets a query's must have its own wholly on the lattice.
        margin = 3 * self.span // 2 + 1
        most = min(_MOST_NODES, (len(queries) + len(self.points)) * self.span**self.width // 4)
        with np.errstate(over="ignore"):
            too_wide = np.prod((high - low) / self.spacing + 2 * margin) > most
        if too_wide:
            sample = sample_of(queries, 255)
            centre = sample[np.abs(sample - np.median(sample, axis=0)).max(axis=1).argmin()]
            reach = max(most ** (1 / self.width) / 2 - margin, self.span) * self.spacing
            low, high = np.maximum(low, centre - reach), np.minimum(high, centre + reach)
        counts = np.ceil((high - low) / self.spacing).astype(int) + 2 * margin
        frame = Frame(low - margin * self.spacing, 1 / self.spacing, self.slope, self.span)
        return frame, (1,) * (3 - self.width) + tuple(counts.tolist())

    def _spread(self, frame: Frame, shape: tuple[int, ...], n_jobs: int | None) -> Array:
        count, size, touched = len(self.points), math.prod(shape), self.span**self.width
        parts = max(1, min(_MOST_PARTS, 2 * _MOST_NODES // size, count * touched // (32 * size + (1 << 19))))
        parts = 1 << parts.bit_length() - 1
        copies, pieces = np.zeros((parts, *shape)), list(spans(count, min(-(-count // parts), (1 << 26) // touched)))

        def write(part: int) -> None:
            for piece in pieces[part::parts]:
                checkpoint()
                weights = np.empty(0) if self.weights is None else self.weights[piece]
                spread_rows(frame, frozen(self.points[piece]), frozen(weights), copies[part], np.ones(6 * SPAN))

        run(write, range(parts), n_jobs)
        nodes = copies.sum(axis=0) if parts > 1 else copies[0]
        # Nodes near the border lack the rows whose bells cross it, and must spoil any sum that reads them.
        for axis in range(3 - self.width, 3):
            layers = nodes.swapaxes(axis, 0)
            layers[: self.span - 1] = layers[1 - self.span :] = np.nan
        return nodes


def condensed(points: Array, weights: Array | None, bandwidth: float, share: float) -> tuple[Array, Array] | None:
    """Far fewer weighted points of one column, whose Gaussian sums are off by at most `share` of the total weight.

    Linear interpolation over a step δ errs by at most δ²/8 times the second derivative, which here is at most 1/h².
    """
    step, low, high = bandwidth * math.sqrt(8 * share), float(points.min()), float(points.max())
    if not high - low < step * len(points) / 2 or step < 1e6 * math.ulp(max(-low, high)):
        return None
    nodes = np.zeros(int((high - low) / step) + 3)
    bin_linearly(frozen(points[:, 0]), frozen(np.empty(0) if weights is None else weights), low, 1 / step, nodes)
    occupied = np.flatnonzero(nodes > 0)
    return (low + step * occupied)[:, None], nodes[occupied]
