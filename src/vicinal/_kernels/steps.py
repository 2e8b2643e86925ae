"""What lets one kernel run a whole search: calling other kernels by their addresses, and dividing one workspace.

A kernel that named its steps would hold a copy of each, so compile times and sizes would multiply instead of adding.
"""

import math
from typing import Any

import numpy as np
from numba import typeof, types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, overload, register_model, typeof_impl, unbox

from vicinal._kernels.simd.lowering import I64, Emitter, operation
from vicinal._runtime.arrays import Array
from vicinal._runtime.numba_internals import compiled_for

LINE = 64
NO_WORKSPACE = np.empty(0, np.uint8)


def without_methods(value: Any) -> Any:
    """The value with each named tuple as its base class. Subclasses add no fields, so its machine form is the same.

    A kernel that is compiled for this, and only hands the tuples on, serves every norm and distance.
    """
    if not hasattr(value, "_fields"):
        return value
    return type(value).__mro__[-3](*map(without_methods, value))


class Step(int):
    """The address of a kernel, compiled for some arguments. Its caller knows those `without_methods`."""

    kind: "StepType"

    def __new__(cls, kernel: Any, *arguments: Any) -> "Step":
        compiled = compiled_for(kernel, *arguments)
        step = super().__new__(cls, compiled.address)
        step.kind = StepType(compiled.result, tuple(typeof(without_methods(each)) for each in arguments))
        return step


class StepType(types.Type):
    def __init__(self, result: Any, arguments: tuple[Any, ...]) -> None:
        self.result, self.types = result, arguments
        super().__init__(f"Step({arguments} -> {result})")

    @property
    def key(self) -> Any:
        return self.result, self.types

    @property
    def mangling_args(self) -> Any:
        return "Step", ()


register_model(StepType)(models.OpaqueModel)
typeof_impl.register(Step)(lambda step, _: step.kind)
unbox(StepType)(lambda _, step, c: NativeValue(c.pyapi.long_as_voidptr(step)))


@intrinsic
def call(_: Any, step: Any, arguments: Any) -> Any:
    """Run a step on a tuple of arguments."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        kind = context.call_conv.get_function_type(step.result, step.types)
        function, values = builder.bitcast(given[0], kind.as_pointer()), cgutils.unpack_tuple(builder, given[1])
        status, result = context.call_conv.call_function(builder, function, step.result, step.types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return step.result(step, types.Tuple(step.types)), emit


def _array_at(e: Emitter, kind: Any, address: Any, shape: list[Any]) -> Any:
    array, element = e.context.make_array(kind)(e.context, e.ir), e.context.get_data_type(kind.dtype)
    strides = [size := I64(e.context.get_abi_sizeof(element))]
    for length in shape[:0:-1]:
        strides.insert(0, e.ir.mul(strides[0], length))
    data = e.ir.bitcast(address, element.as_pointer())
    e.context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


@operation
def part(array: Any, start: Any, count: Any) -> Any:
    """array[start : start + count], unchecked. It compiles to far less than a slice."""

    def emit(e: Emitter, values: Any, first: Any, length: Any) -> Any:
        view = e.context.make_array(array)(e.context, e.ir, values)
        rest = cgutils.unpack_tuple(e.ir, view.shape)[1:]
        return _array_at(e, array, e.ir.gep(view.data, [e.ir.mul(first, *rest) if rest else first]), [length, *rest])

    return array(array, types.intp, types.intp), emit


def carved(workspace: Array, at: int, shape: tuple[int, ...], like: Any) -> tuple[Array, int]:
    """An array in the bytes of a workspace from `at` on, and where the next may start. Each starts on a cache line.

    `like` is an array or a scalar type. An empty workspace gives empty arrays, and shows how many bytes are needed.
    """
    dtype = like.dtype if isinstance(like, np.ndarray) else np.dtype(like)
    start, size = at + -workspace.ctypes.data % LINE, math.prod(shape) * dtype.itemsize
    return workspace[start : start + size].view(dtype).reshape(-1, *shape[1:]), at + size + -size % LINE


def workspace_for(end: int) -> Array:
    return np.empty(end + LINE, np.uint8)


@operation
def _carved(workspace: Any, at: Any, shape: Any, like: Any) -> Any:
    kind = types.Array(like.dtype, len(shape), "C")

    def emit(e: Emitter, values: Any, start: Any, lengths: Any, _: Any) -> Any:
        data = e.context.make_array(workspace)(e.context, e.ir, values).data
        padding = e.ir.and_(e.ir.neg(e.ir.ptrtoint(data, I64)), I64(LINE - 1))
        array = _array_at(e, kind, e.ir.gep(data, [e.ir.add(padding, start)]), cgutils.unpack_tuple(e.ir, lengths))
        view = e.context.make_array(kind)(e.context, e.ir, array)
        size = e.ir.and_(e.ir.add(e.ir.mul(view.nitems, view.itemsize), I64(LINE - 1)), I64(-LINE))
        return cgutils.make_anonymous_struct(e.ir, [array, e.ir.add(start, size)])

    return types.Tuple([kind, types.intp])(workspace, types.intp, types.UniTuple(types.intp, len(shape)), like), emit


@overload(carved, strict=False, inline="always")
def _(workspace: Any, at: Any, shape: Any, like: Any) -> Any:
    return lambda workspace, at, shape, like: _carved(workspace, at, shape, like)
