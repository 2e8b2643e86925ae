"""Parzen's window in vectors: a metric turns keys into lengths, and a profile turns lengths into heights."""

from typing import Any, NamedTuple

from vicinal._kernels.search.norms import Euclidean, Norm
from vicinal._kernels.simd import Lanes, convert, maximum, minimum, raised
from vicinal._kernels.simd.elementary import (
    EXPONENT_LIMIT,
    arcsine,
    multiply_add,
    power_of_two,
    quarter_sine,
    square_root,
)
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.compiling import inline

# The first two decay for ever, and the others end at the window's edge.
GAUSSIAN, EXPONENTIAL, FLAT, LINEAR, PARABOLIC, COSINE = range(6)


class FusedEuclidean(Euclidean):
    """Twice as fast, but the last bit depends on the processor, so it is not for windows with a sharp edge."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        difference = x - q
        return multiply_add(difference, difference, total)


@with_methods
class Lengths(NamedTuple):
    """Keys are lengths, unless a subclass says otherwise."""

    norm: Norm

    def lengths(self, keys: Lanes) -> Lanes:
        return keys

    def squared_lengths(self, keys: Lanes) -> Lanes:
        lengths = self.lengths(keys)
        return lengths * lengths


class EuclideanLengths(Lengths):
    def lengths(self, keys: Lanes) -> Lanes:
        return square_root(keys)

    def squared_lengths(self, keys: Lanes) -> Lanes:
        return keys


class MinkowskiLengths(Lengths):
    def lengths(self, keys: Lanes) -> Lanes:
        return raised(keys, 1 / self.norm.p)


class ArcLengths(Lengths):
    """From squared chords of the unit sphere to angles."""

    def lengths(self, keys: Lanes) -> Lanes:
        return arcsine(minimum(square_root(keys) * 0.5, 1.0)) * 2.0


class Profile(NamedTuple):
    """Height as a function of *depth*, which is the squared length for the Gaussian and the length for the others."""

    shape: int
    width: float
    slope: float  # halvings of the height for each unit of depth; 0 if the window has an edge


@inline
def depths(metric: Lengths, profile: Profile, keys: Lanes) -> Lanes:
    return metric.squared_lengths(keys) if profile.shape == GAUSSIAN else metric.lengths(keys)


@inline
def heights(profile: Profile, depth: Lanes, offset: Any) -> Lanes:
    """Those of a decaying profile are relative to its height at `offset`, which must not be far deeper than `depth`."""
    if profile.shape <= EXPONENTIAL:
        return power_of_two(maximum((depth - offset) * -profile.slope, -EXPONENT_LIMIT))
    inside = maximum((depth - profile.width) * (-1 / profile.width), 0.0)
    if profile.shape == FLAT:
        return convert(inside > 0.0, inside)
    if profile.shape == PARABOLIC:
        return inside + inside - inside * inside
    return inside if profile.shape == LINEAR else quarter_sine(inside)
