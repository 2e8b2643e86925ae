"""Masks kept in memory, a bit for each lane."""

from typing import Any

from llvmlite import ir
from numba import types

from vicinal._kernels.simd.lowering import I8, I64, Emitter, operation


@operation
def store_bits(array: Any, first_bit: Any, mask: Any) -> Any:
    """Each int32 holds 16 bits, in its lower half. LLVM would join adjacent stores, which takes vector units."""

    def emit(e: Emitter, values: Any, at: Any, value: Any) -> None:
        step = min(mask.lanes, 16)
        start = e.address(values, e.ir.lshr(at, I64(4)), I8)
        if step < 16:
            start = e.ir.gep(start, [e.ir.and_(e.ir.lshr(at, I64(3)), I64(1))])
        for number, piece in enumerate(e.pieces(value, step)):
            word = e.ir.bitcast(piece, ir.IntType(step))
            e.ir.store(word, e.ir.bitcast(e.ir.gep(start, [I64(4 * number)]), word.type.as_pointer()), align=1)

    return types.void(array, types.intp, mask), emit


@operation
def lane_count(vector: Any) -> Any:
    return types.int64(vector), lambda e, _: I64(vector.lanes)
