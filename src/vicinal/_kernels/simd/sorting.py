"""Sorting networks across vectors: each lane holds a list of its own, and a *block* is a tuple of eight vectors."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import overload

from vicinal._kernels.simd import lanewise, raised
from vicinal._kernels.simd.lowering import I64, Emitter, Vector, operation
from vicinal._kernels.simd.target import HAS_AVX512

DEPTH = 8

_root = lanewise("sqrt")
# So that a norm's `length` and `key` take vectors too.
overload(np.sqrt, inline="always")(lambda x: (lambda x: _root(x)) if isinstance(x, Vector) else None)
overload(operator.pow, inline="always")(lambda x, p: (lambda x, p: raised(x, p)) if isinstance(x, Vector) else None)


@operation
def same_bits(vector: Any, like: Any) -> Any:
    """The lanes seen as another type of their size."""
    return Vector(like.dtype, vector.lanes)(vector, like), lambda e, value, _: e.ir.bitcast(value, e.result)


def _merging(places: range) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge of two sorted halves."""
    if len(places) == 2:
        yield places[0], places[1]
    else:
        yield from (*_merging(places[::2]), *_merging(places[1::2]), *zip(places[1:-1:2], places[2::2], strict=True))


def _sorting(places: range) -> Iterator[tuple[int, int]]:
    if half := len(places) // 2:
        yield from (*_sorting(places[:half]), *_sorting(places[half:]), *_merging(places))


def _exchange(e: Emitter, values: list[Any], network: Iterator[tuple[int, int]]) -> None:
    for first, second in network:
        a, b = values[first], values[second]
        values[first] = least = e.ir.select(e.ir.icmp_signed("<", a, b), a, b)
        # Intel has one unit for a wide minimum or maximum, and another that does both of these at once.
        values[second] = (
            e.ir.xor(e.ir.xor(a, least), b) if HAS_AVX512 else e.ir.select(e.ir.icmp_signed("<", a, b), b, a)
        )


def _places(e: Emitter, array: Any, at: Any, vector: Any) -> list[Any]:
    return [e.address(array, e.ir.add(at, I64(row * vector.count)), vector) for row in range(DEPTH)]


@operation
def load_block(array: Any, offset: Any, lanes: Any) -> Any:
    def emit(e: Emitter, values: Any, at: Any, _: Any) -> Any:
        return cgutils.pack_array(e.ir, [e.ir.load(each, align=1) for each in _places(e, values, at, e.result.element)])

    return types.UniTuple(Vector(array.dtype, lanes.literal_value), DEPTH)(array, types.intp, lanes), emit


@operation
def sorted_block(block: Any) -> Any:
    def emit(e: Emitter, vectors: Any) -> Any:
        values = cgutils.unpack_tuple(e.ir, vectors)
        _exchange(e, values, _sorting(range(DEPTH)))
        return cgutils.pack_array(e.ir, values)

    return block(block), emit


@operation
def merge_block(array: Any, offset: Any, block: Any) -> Any:
    """Merge a sorted block of integers with the one in the array. The lower half stays there; return the upper."""

    def emit(e: Emitter, values: Any, at: Any, vectors: Any) -> Any:
        new = cgutils.unpack_tuple(e.ir, vectors)
        places = _places(e, values, at, new[0].type)
        both = [e.ir.load(place, align=1) for place in places] + new
        _exchange(e, both, _merging(range(2 * DEPTH)))
        for value, place in zip(both, places, strict=False):
            e.ir.store(value, place, align=1)
        return cgutils.pack_array(e.ir, both[DEPTH:])

    return block(array, types.intp, block), emit
