"""The Numba type of a vector, and the means to define operations on it in LLVM IR."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from vicinal._kernels.simd.target import FEATURES, IS_ARM

I1, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.is_float = isinstance(element, types.Float)
        super().__init__(f"Vector[{element} x {lanes}]")


class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(VectorModel)


class Emitter:
    """An IR builder that knows the Numba types of the operation being lowered."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.ir, self.types = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), args)

    def shuffle(self, vector: Any, lanes: Sequence[int], second: Any = None) -> Any:
        picks = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self.ir.shuffle_vector(vector, vector if second is None else second, picks)

    def spread(self, value: Any, lanes: int) -> Any:
        return self.shuffle(self.ir.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0)), [0] * lanes)

    def operand(self, value: Any, kind: Any, like: Vector) -> Any:
        """A vector as it is; a number converted to the element of `like` and spread over its lanes."""
        if isinstance(kind, Vector):
            return value
        return self.spread(self.context.cast(self.ir, value, kind, like.element), like.lanes)

    def pieces(self, vector: Any, lanes: int) -> list[Any]:
        return [self.shuffle(vector, range(at, at + lanes)) for at in range(0, vector.type.count, lanes)]

    def alternate(self, vector: Any) -> list[Any]:
        """The even lanes, and the odd."""
        return [self.shuffle(vector, range(first, vector.type.count, 2)) for first in (0, 1)]

    def join(self, pieces: list[Any]) -> Any:
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(a, range(2 * a.type.count), b) for a, b in pairs]
        return pieces[0]

    def recast(self, vector: Any, element: Any) -> Any:
        """The same bits as a vector of another integer element."""
        bits = vector.type.count * vector.type.element.width
        return self.ir.bitcast(vector, ir.VectorType(element, bits // element.width))

    def read_as(self, vector: Any, element: Any) -> Any:
        """Elements of an array as the result's floats, unless the result has their type. A uint16 holds a float16."""
        lanes = vector.type.count
        if vector.type == self.result:
            return vector
        if element != types.uint16:
            convert = {types.uint8: self.ir.uitofp, types.int8: self.ir.sitofp}.get(element, self.ir.fpext)
            return convert(vector, self.result)
        if IS_ARM or "f16c" in FEATURES:
            return self.ir.fpext(self.ir.bitcast(vector, ir.VectorType(ir.HalfType(), lanes)), self.result)
        # Without the instruction, LLVM would call a library that may not be there.
        words, singles = ir.VectorType(I32, lanes), ir.VectorType(ir.FloatType(), lanes)
        moved = self.ir.shl(self.ir.sext(vector, words), words([13] * lanes))
        is_special = self.ir.icmp_signed("==", self.ir.and_(moved, (ones := words([0x0F800000] * lanes))), ones)
        moved = self.ir.and_(moved, words([~0x70000000] * lanes))
        moved = self.ir.select(is_special, self.ir.or_(moved, words([0x70000000] * lanes)), moved)
        return self.ir.fpext(self.ir.fmul(self.ir.bitcast(moved, singles), singles([2.0**112] * lanes)), self.result)

    def address(self, array: Any, offset: Any, kind: Any) -> Any:
        """Point to a value of IR type `kind` inside the operation's first argument, an array."""
        view = self.context.make_array(self.types[0])(self.context, self.ir, array)
        if self.context.enable_boundscheck:
            for end in (offset, self.ir.add(offset, I64(getattr(kind, "count", 1) - 1))):
                cgutils.do_boundscheck(self.context, self.ir, end, view.nitems)
        return self.ir.bitcast(self.ir.gep(view.data, [offset]), kind.as_pointer())


def operation(describe: Callable[..., Any]) -> Callable[..., Any]:
    """Define an intrinsic by a function from argument types to (signature, emit).

    `emit` takes an Emitter and the arguments' values. Integer constants arrive as literal types.
    """

    @functools.wraps(describe)
    def typer(_: Any, *kinds: Any) -> Any:
        signature, emit = describe(*kinds)
        return signature, lambda context, builder, sig, args: emit(Emitter(context, builder, sig), *args)

    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typer.__signature__ = inspect.Signature([context, *inspect.signature(describe).parameters.values()])  # type: ignore[attr-defined]
    defined: Callable[..., Any] = intrinsic(prefer_literal=True)(typer)
    return defined
