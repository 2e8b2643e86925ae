"""Norms, each as a term for every coordinate and a way to combine the terms.

The combined terms are a *key*: it grows with the length, so searches compare keys and seldom take a root.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import (
    Lanes,
    add_differing_bits,
    bit_totals,
    convert,
    largest_of_eights,
    magnitude,
    maximum,
    raised,
    sums_of_eights,
)
from vicinal._kernels.simd.methods import with_methods
from vicinal._kernels.simd.rough_power import rough_power


@with_methods
class Norm(NamedTuple):
    """Terms add up, and the key is the length, unless a subclass says otherwise."""

    p: float

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        """`total` with the terms for the coordinates x and q."""
        raise NotImplementedError

    def longest_stretch(self) -> int:
        """The most columns that may be added to a total before it is `settled`."""
        return 1 << 40

    def resumed(self, keys: Lanes) -> Lanes:
        """The total that a stretch of columns starts from, given the keys so far."""
        return keys

    def settled(self, before: Lanes, total: Lanes) -> Lanes:
        """The keys after a stretch."""
        return total

    def fold(self, totals: Lanes) -> Lanes:
        return sums_of_eights(totals)

    def join(self, a: Lanes, b: Lanes) -> Lanes:
        return a + b

    def length(self, key: Any) -> Any:
        return key

    def key(self, length: Any) -> Any:
        return length


class Euclidean(Norm):
    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        difference = x - q
        return total + difference * difference

    def length(self, key: Any) -> Any:
        return np.sqrt(key)

    def key(self, length: Any) -> Any:
        return length * length


class Manhattan(Norm):
    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        # p is 1: a fused product runs on other units than the subtraction does.
        return total + magnitude(x - q) * self.p


class Chebyshev(Norm):
    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return maximum(total, magnitude(x - q))

    def fold(self, totals: Lanes) -> Lanes:
        return largest_of_eights(totals)

    def join(self, a: Lanes, b: Lanes) -> Lanes:
        return maximum(a, b)


class Minkowski(Norm):
    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return total + raised(magnitude(x - q), self.p)

    def length(self, key: Any) -> Any:
        return key ** (1 / self.p)

    def key(self, length: Any) -> Any:
        return length**self.p


class RoughMinkowski(Minkowski):
    """For screens only: see `rough_power` for its error."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return total + rough_power(magnitude(x - q), self.p)


class Mismatches(Norm):
    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return total + convert(x != q, total)


class BitMismatches(Mismatches):
    """For screens only: each float32 stands for its 32 bits."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return add_differing_bits(total, x, q)

    def settled(self, before: Lanes, total: Lanes) -> Lanes:
        return before + bit_totals(total)

    def resumed(self, keys: Lanes) -> Lanes:
        return keys * 0

    def longest_stretch(self) -> int:
        return 31


class Sum(Norm):
    """No norm, but the terms as they are."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return total + x


class InnerProduct(Norm):
    """No norm, but it lets the scan's inner loop multiply matrices."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return total + x * q


EUCLIDEAN, MANHATTAN, CHEBYSHEV = Euclidean(2.0), Manhattan(1.0), Chebyshev(math.inf)
MISMATCHES, BIT_MISMATCHES, INNER_PRODUCT = Mismatches(0.0), BitMismatches(0.0), InnerProduct(0.0)
SUM = Sum(0.0)
