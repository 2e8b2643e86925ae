"""Counters that threads share, in an int64 array. A thread that reads a value also sees what its writer did before."""

from typing import Any

from numba import types

from vicinal._kernels.simd.lowering import I64, Emitter, operation


@operation
def shared_item(array: Any, offset: Any) -> Any:
    def emit(e: Emitter, values: Any, at: Any) -> Any:
        return e.ir.load_atomic(e.address(values, at, I64), "acquire", 8)

    return types.int64(array, types.intp), emit


@operation
def advance_from(array: Any, offset: Any, expected: Any) -> Any:
    """Add 1 to a counter if it has the expected value, and return whether it had."""

    def emit(e: Emitter, values: Any, at: Any, old: Any) -> Any:
        outcome = e.ir.cmpxchg(e.address(values, at, I64), old, e.ir.add(old, I64(1)), "acq_rel", "acquire")
        return e.ir.extract_value(outcome, 1)

    return types.boolean(array, types.intp, types.int64), emit
