"""The steps of EM for a mixture of Gaussians in each class, in float32 vectors. Logarithms are to base 2."""

import math
from typing import NamedTuple

from vicinal._kernels.simd import Lanes, item, lane_sum, load, maximum, spread, store
from vicinal._kernels.simd.elementary import halvings, square_root
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

LANES = 32
# Blocks whose deviations stay in the cache while every pair of columns is multiplied.
RUN = 16


class Mixtures(NamedTuple):
    """The Gaussians of all classes. Those of class c are numbered from firsts[c] up to firsts[c + 1]."""

    firsts: Array
    counts: Array  # The rows that each accounts for.
    means: Array
    covariances: Array


class Whitened(NamedTuple):
    """log(count × density) = height − |factor · x − shift|², up to a constant."""

    factors: Array  # Lower triangles.
    shifts: Array
    heights: Array


class Members(NamedTuple):
    """The rows of all classes. Those of class c fill the blocks from firsts[c] up to firsts[c + 1]."""

    firsts: Array
    blocks: Array  # [block, column, lane]
    weights: Array  # [block, lane]: 1, or 0 for padding


@kernel
def whiten(model: Mixtures, least_variance: float, root: Array, out: Whitened) -> None:
    """Invert each covariance's Cholesky factor. No pivot is below `least_variance`, whatever rounding says."""
    width, scale = model.means.shape[1], math.sqrt(0.5 / math.log(2))
    for at in range(len(model.counts)):
        height = math.log2(model.counts[at])
        for j in range(width):
            for i in range(j + 1):
                rest = model.covariances[at, j, i]
                for k in range(i):
                    rest -= root[j, k] * root[i, k]
                root[j, i] = rest / root[i, i] if i < j else math.sqrt(max(rest, least_variance))
            height -= math.log2(root[j, j])
            shift = 0.0
            for i in range(j + 1):
                rest = scale if i == j else 0.0
                for k in range(i, j):
                    rest -= root[j, k] * out.factors[at, k, i]
                out.factors[at, j, i] = rest / root[j, j]
                shift += out.factors[at, j, i] * model.means[at, i]
            out.shifts[at, j] = shift
        out.heights[at] = height


@subroutine
def _write_shares(whitened: Whitened, first: int, stop: int, blocks: Array, block: int, out: Array, at: int) -> None:
    """Divide each point of a block among some Gaussians, and write a vector for each from out[at] on."""
    width, peak = blocks.shape[1], spread(blocks, -math.inf, LANES)
    for gaussian in range(first, stop):
        log = spread(blocks, item(whitened.heights, gaussian), LANES)
        for line in range(gaussian * width, (gaussian + 1) * width):
            step = spread(blocks, -item(whitened.shifts, line), LANES)
            for i in range(line - gaussian * width + 1):
                step += load(blocks, (block * width + i) * LANES, LANES) * item(whitened.factors, line * width + i)
            log -= step * step
        store(out, at + (gaussian - first) * LANES, log)
        peak = maximum(log, peak)
    total, end = spread(blocks, 0, LANES), at + (stop - first) * LANES
    for place in range(at, end, LANES):
        share = halvings(load(out, place, LANES) - peak)
        store(out, place, share)
        total += share
    total = spread(blocks, 1, LANES) / total
    for place in range(at, end, LANES):
        store(out, place, load(out, place, LANES) * total)


@kernel
def expect(firsts: Array, whitened: Whitened, members: Members, shares: Array) -> None:
    """The E step. `shares` is [block, Gaussian of the block's class, lane]."""
    for label in range(len(firsts) - 1):
        for block in range(members.firsts[label], members.firsts[label + 1]):
            at = block * shares.shape[1] * LANES
            _write_shares(whitened, firsts[label], firsts[label + 1], members.blocks, block, shares, at)


@inline
def _share(members: Members, shares: Array, block: int, place: int) -> Lanes:
    return load(shares, (block * shares.shape[1] + place) * LANES, LANES) * load(members.weights, block * LANES, LANES)


@kernel
def add_moments(members: Members, shares: Array, steps: Array, out: Mixtures) -> None:
    """Add each Gaussian's count, mean and scatter about that mean to zeros. `steps` is [column, RUN, lane]."""
    blocks, width = members.blocks, members.blocks.shape[1]
    for label in range(len(out.firsts) - 1):
        first, stop = members.firsts[label], members.firsts[label + 1]
        for at in range(out.firsts[label], out.firsts[label + 1]):
            place, count = at - out.firsts[label], spread(blocks, 0, LANES)
            for block in range(first, stop):
                count += _share(members, shares, block, place)
            out.counts[at] = lane_sum(count) + 1e-9
            for j in range(width):
                total = spread(blocks, 0, LANES)
                for block in range(first, stop):
                    total += _share(members, shares, block, place) * load(blocks, (block * width + j) * LANES, LANES)
                out.means[at, j] = lane_sum(total) / out.counts[at]
            for start in range(first, stop, RUN):
                size = min(RUN, stop - start)
                for block in range(size):
                    root = square_root(_share(members, shares, start + block, place))
                    for j in range(width):
                        step = load(blocks, ((start + block) * width + j) * LANES, LANES) - out.means[at, j]
                        store(steps, (j * RUN + block) * LANES, step * root)
                _add_products(steps, size, out.covariances, at)


@inline
def _add_products(steps: Array, size: int, scatters: Array, at: int) -> None:
    for j in range(len(steps)):
        for i in range(j + 1):
            total = spread(steps, 0, LANES)
            for block in range(size):
                total += load(steps, (j * RUN + block) * LANES, LANES) * load(steps, (i * RUN + block) * LANES, LANES)
            scatters[at, i, j] = scatters[at, j, i] = scatters[at, j, i] + lane_sum(total)


@kernel
def classify(firsts: Array, whitened: Whitened, blocks: Array, shares: Array, posteriors: Array) -> None:
    """Bayes' rule. `posteriors` is [block, class, lane], and `shares` has room for a vector for each Gaussian."""
    n_classes = len(firsts) - 1
    for block in range(len(blocks)):
        _write_shares(whitened, firsts[0], firsts[n_classes], blocks, block, shares, firsts[0])
        for label in range(n_classes):
            total = spread(blocks, 0, LANES)
            for at in range(firsts[label], firsts[label + 1]):
                total += load(shares, at * LANES, LANES)
            store(posteriors, (block * n_classes + label) * LANES, total)
