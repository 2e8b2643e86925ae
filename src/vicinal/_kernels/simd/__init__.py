"""A small vocabulary of vector operations. LLVM maps any number of lanes onto the target's registers.

Vectors take Python's operators, and a number beside a vector is spread over its lanes. Offsets count the elements of a
C-contiguous array, whatever its shape. Only float32 arithmetic may fuse a product with a sum, so float64 results are
the same on every processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from vicinal._kernels.simd.lowering import I1, I8, I16, I32, I64, Emitter, Vector, operation
from vicinal._kernels.simd.target import FEATURES, HAS_AVX2, HAS_AVX512

# A vector inside a kernel, which only Numba can check.
Lanes = Any

_COUNTS_WORDS = "avx512vpopcntdq" in FEATURES

_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul", operator.truediv: "div"}
_IN_PLACE = {operator.iadd: "add", operator.isub: "sub"}
_BITWISE = {operator.and_: "and_", operator.or_: "or_", operator.lshift: "shl", operator.rshift: "lshr"}
_COMPARISONS = {operator.lt: "<", operator.le: "<=", operator.eq: "==", operator.ne: "!=", operator.gt: ">"}


def _compare(e: Emitter, kind: Vector, relation: str, a: Any, b: Any) -> Any:
    return (e.ir.fcmp_ordered if kind.is_float else e.ir.icmp_signed)(relation, a, b)


def _arithmetic(e: Emitter, kind: Vector, name: str, a: Any, b: Any) -> Any:
    if name in ("min", "max"):
        return e.ir.select(_compare(e, kind, "<" if name == "min" else ">", a, b), a, b)
    if kind.is_float:
        return getattr(e.ir, "f" + name)(a, b, flags=["contract"] * (kind.element == types.float32))
    return getattr(e.ir, name)(a, b)


def _define_operator(function: Any, name: str, compares: bool) -> None:
    def typer(a: Any, b: Any) -> Any:
        if not isinstance(a, Vector) or not (b == a or isinstance(b, types.Number)):
            return None
        return Vector(types.boolean, a.lanes) if compares else a

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        e, (kind, other) = Emitter(context, builder, signature), signature.args
        return (_compare if compares else _arithmetic)(e, kind, name, args[0], e.operand(args[1], other, kind))

    type_callable(function)(lambda _: typer)
    lower_builtin(function, Vector, Vector)(lower_builtin(function, Vector, types.Number)(emit))


for _function, _name in (_ARITHMETIC | _IN_PLACE | _BITWISE | _COMPARISONS).items():
    _define_operator(_function, _name, _function in _COMPARISONS)


@operation
def load(array: Any, offset: Any, lanes: Any) -> Any:
    def emit(e: Emitter, values: Any, at: Any, _: Any) -> Any:
        return e.ir.load(e.address(values, at, e.result), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), emit


@operation
def load_first(array: Any, offset: Any, count: Any, lanes: Any) -> Any:
    """Zeros in the lanes from `count` on, whose memory is not touched."""

    def emit(e: Emitter, values: Any, at: Any, wanted: Any, _: Any) -> Any:
        size = e.result.count
        mask = e.ir.icmp_signed(
            "<", ir.VectorType(I32, size)(list(range(size))), e.spread(e.ir.trunc(wanted, I32), size)
        )
        name = f"llvm.masked.load.v{size}f{array.dtype.bitwidth}.p0"
        return e.call(name, e.result, e.address(values, at, e.result.element), I32(1), mask, e.result(None))

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, types.intp, lanes), emit


@operation
def load_like(array: Any, offset: Any, stride: Any, like: Any) -> Any:
    """Elements `stride` apart, as a vector of the type of `like`; see `read_as`. A constant 1 makes it one load."""

    def emit(e: Emitter, values: Any, at: Any, step: Any, _: Any) -> Any:
        result = e.context.get_value_type(Vector(array.dtype, like.lanes))(None)
        if getattr(stride, "literal_value", None) == 1:
            result = e.ir.load(e.address(values, at, result.type), align=1)
        else:
            for lane in range(like.lanes):
                address = e.address(values, e.ir.add(at, e.ir.mul(step, I64(lane))), result.type.element)
                result = e.ir.insert_element(result, e.ir.load(address), I32(lane))
        return e.read_as(result, array.dtype)

    return like(array, types.intp, stride, like), emit


@operation
def item(array: Any, offset: Any) -> Any:
    """One element, without Python's treatment of negative offsets. Signed integers come as int64."""
    kind = types.int64 if array.dtype in types.signed_domain else array.dtype

    def emit(e: Emitter, values: Any, at: Any) -> Any:
        value = e.ir.load(e.address(values, at, e.context.get_value_type(array.dtype)))
        return e.context.cast(e.ir, value, array.dtype, kind)

    return kind(array, types.intp), emit


@operation
def store(array: Any, offset: Any, value: Any) -> Any:
    """Write a vector or one element."""

    def emit(e: Emitter, values: Any, at: Any, new: Any) -> None:
        e.ir.store(new, e.address(values, at, new.type), align=1)

    kind = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype
    return types.void(array, types.intp, kind), emit


@operation
def prefetch(array: Any, offset: Any) -> Any:
    def emit(e: Emitter, values: Any, at: Any) -> None:
        e.call("llvm.prefetch.p0", ir.VoidType(), e.address(values, at, I8), I32(0), I32(3), I32(1))

    return types.void(array, types.intp), emit


def _element(like: Any) -> Any:
    return like.element if isinstance(like, Vector) else like.dtype


@operation
def spread(like: Any, number: Any, lanes: Any) -> Any:
    """`number` in every lane, as the element type of `like`: an array, a vector or a NumPy scalar type."""
    kind = Vector(_element(like), lanes.literal_value)
    return kind(like, number, lanes), lambda e, _, value, __: e.operand(value, number, kind)


@operation
def lane_numbers(lanes: Any) -> Any:
    return Vector(types.int32, lanes.literal_value)(lanes), lambda e, _: e.result(list(range(e.result.count)))


@operation
def convert(vector: Any, like: Any) -> Any:
    """Each lane as the element type of `like`. A true lane of a mask becomes 1, and floats round toward zero."""
    old, new = vector.element, _element(like)

    def emit(e: Emitter, value: Any, _: Any) -> Any:
        if old == types.boolean:  # Selecting is quicker than converting to floats.
            return e.ir.select(value, e.result([1] * vector.lanes), e.result(None))
        if old == new:
            return value
        if vector.is_float != isinstance(new, types.Float):
            return (e.ir.fptosi if vector.is_float else e.ir.sitofp)(value, e.result)
        widen, narrow = (e.ir.fpext, e.ir.fptrunc) if vector.is_float else (e.ir.sext, e.ir.trunc)
        return (widen if new.bitwidth > old.bitwidth else narrow)(value, e.result)

    return Vector(new, vector.lanes)(vector, like), emit


def lanewise(llvm_name: str) -> Any:
    def describe(vector: Any) -> Any:
        name = f"llvm.{llvm_name}.v{vector.lanes}f{vector.element.bitwidth}"
        return vector(vector), lambda e, value: e.call(name, e.result, value)

    return operation(describe)


def _pairwise(name: str) -> Any:
    def describe(a: Any, b: Any) -> Any:
        return a(a, b), lambda e, x, y: _arithmetic(e, a, name, x, e.operand(y, b, a))

    return operation(describe)


def _reduction(name: str) -> Any:
    def describe(vector: Any) -> Any:
        def emit(e: Emitter, value: Any) -> Any:
            while (lanes := value.type.count) > 1:
                value = _arithmetic(e, vector, name, *e.pieces(value, lanes // 2))
            return e.ir.extract_element(value, I32(0))

        return vector.element(vector), emit

    return operation(describe)


def _by_eights(name: str) -> Any:
    """Combine each eight lanes into one, in NumPy's order: ((0, 1), (2, 3)), ((4, 5), (6, 7))."""

    def describe(vector: Any) -> Any:
        def emit(e: Emitter, value: Any) -> Any:
            for _ in range(3):
                value = _arithmetic(e, vector, name, *e.alternate(value))
            return value

        return Vector(vector.element, vector.lanes // 8)(vector), emit

    return operation(describe)


magnitude, nearest_integer = lanewise("fabs"), lanewise("rint")
minimum, maximum = _pairwise("min"), _pairwise("max")  # the second operand wins against NaN
smallest, largest = _reduction("min"), _reduction("max")
lane_sum = _reduction("add")
sums_of_eights, largest_of_eights = _by_eights("add"), _by_eights("max")


@operation
def joined(vectors: Any) -> Any:
    """The lanes of a tuple of vectors, one after another."""
    kind = Vector(vectors.dtype.element, vectors.dtype.lanes * len(vectors))
    return kind(vectors), lambda e, values: e.join(cgutils.unpack_tuple(e.ir, values))


@operation
def squared_differences(a: Any, b: Any) -> Any:
    """Of two vectors of bytes, as 32-bit integers that each hold the sum of two neighbours."""

    def emit(e: Emitter, x: Any, y: Any) -> Any:
        halves, words = ir.VectorType(I16, a.lanes), ir.VectorType(I32, a.lanes)
        widen = e.ir.sext if a.element.signed else e.ir.zext
        difference = e.ir.sext(e.ir.sub(widen(x, halves), widen(y, halves)), words)
        return e.ir.add(*e.alternate(e.ir.mul(difference, difference)))

    return Vector(types.int32, a.lanes // 2)(a, b), emit


@operation
def differing_bits(a: Any, b: Any) -> Any:
    """Of two vectors of floats that each hold a byte, signed or not, the number of bits in which those differ."""

    def emit(e: Emitter, x: Any, y: Any) -> Any:
        words, octets = ir.VectorType(I32, a.lanes), ir.VectorType(I8, a.lanes)
        different = e.ir.trunc(e.ir.xor(e.ir.fptosi(x, words), e.ir.fptosi(y, words)), octets)
        return e.ir.uitofp(e.call(f"llvm.ctpop.v{a.lanes}i8", octets, different), e.result)

    return a(a, a), emit


@operation
def add_differing_bits(counts: Any, a: Any, b: Any) -> Any:
    """Count the bits in which each float32 lane differs from the float32 `b`.

    Each byte of `counts` keeps its own count, so it has room for 31 additions. `bit_totals` reads them.
    """

    def emit(e: Emitter, sums: Any, x: Any, y: Any) -> Any:
        words = ir.VectorType(I32, a.lanes)
        different = e.ir.xor(e.ir.bitcast(x, words), e.ir.bitcast(e.spread(y, a.lanes), words))
        parts = different if _COUNTS_WORDS else e.recast(different, I8)
        more = e.call(f"llvm.ctpop.v{parts.type.count}{parts.type.element}", parts.type, parts)
        return e.ir.bitcast(e.ir.add(e.ir.bitcast(sums, parts.type), more), e.result)

    return a(a, a, types.float32), emit


@operation
def bit_totals(counts: Any) -> Any:
    def emit(e: Emitter, sums: Any) -> Any:
        words = ir.VectorType(I32, counts.lanes)
        totals = e.ir.bitcast(sums, words)
        for shift, mask in () if _COUNTS_WORDS else ((8, 0x00FF00FF), (16, 0xFFFF)):
            kept, moved = words([mask] * counts.lanes), e.ir.lshr(totals, words([shift] * counts.lanes))
            totals = e.ir.add(e.ir.and_(totals, kept), e.ir.and_(moved, kept))
        return e.ir.sitofp(totals, e.result)

    return counts(counts), emit


@operation
def folded(vector: Any) -> Any:
    """Eight lanes, each the least of every eighth lane."""

    def emit(e: Emitter, value: Any) -> Any:
        while value.type.count > 8:
            value = _arithmetic(e, vector, "min", *e.pieces(value, value.type.count // 2))
        return value

    return Vector(vector.element, 8)(vector), emit


@operation
def raised(vector: Any, exponent: Any) -> Any:
    """The C library's pow in each lane."""
    name = f"llvm.pow.v{vector.lanes}f{vector.element.bitwidth}"
    return vector(vector, exponent), lambda e, x, p: e.call(name, e.result, x, e.operand(p, exponent, vector))


@operation
def where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen(mask, chosen, otherwise), lambda e, m, a, b: e.ir.select(m, a, e.operand(b, otherwise, chosen))


@operation
def bits(mask: Any) -> Any:
    """An integer with one bit for each true lane."""
    return types.int64(mask), lambda e, value: e.ir.zext(e.ir.bitcast(value, ir.IntType(mask.lanes)), I64)


@operation
def lowest_bit(mask: Any) -> Any:
    return types.int64(types.int64), lambda e, value: e.ir.cttz(value, I1(0))


@operation
def bit_count(mask: Any) -> Any:
    return types.int64(types.int64), lambda e, value: e.ir.ctpop(value)


def _packing_orders(e: Emitter) -> Any:
    """For each 8-bit mask, the numbers of its true lanes and then of the others, a byte each."""
    orders = bytes(lane for mask in range(256) for lane in sorted(range(8), key=lambda lane: ~mask >> lane & 1))
    table = cgutils.make_bytearray(orders)
    return e.ir.bitcast(e.context.insert_unique_const(e.ir.module, "packing_orders", table), I64.as_pointer())


@operation
def append_lanes(array: Any, offset: Any, vector: Any, chosen: Any) -> Any:
    """Write the lanes whose bits are set, and return the offset after them. Up to `lanes` elements are overwritten."""

    def emit(e: Emitter, values: Any, at: Any, value: Any, mask: Any) -> Any:
        step = 8 if HAS_AVX2 and vector.element.bitwidth == 32 else 1
        step = 16 if step == 8 and HAS_AVX512 and vector.lanes >= 16 else step
        for number, piece in enumerate(e.pieces(value, step)):
            part = e.ir.and_(e.ir.lshr(mask, I64(number * step)), I64((1 << step) - 1))
            if step == 16:
                lanes = e.ir.bitcast(e.ir.trunc(part, I16), ir.VectorType(I1, 16))
                words = e.ir.bitcast(piece, ir.VectorType(I32, 16))
                piece = e.call("llvm.x86.avx512.mask.compress.v16i32", words.type, words, words, lanes)
            if step == 8:
                words = ir.VectorType(I32, 8)
                order = e.ir.load(e.ir.gep(_packing_orders(e), [part]), align=1)
                order = e.ir.zext(e.ir.bitcast(order, ir.VectorType(I8, 8)), words)
                piece = e.call("llvm.x86.avx2.permd", words, e.ir.bitcast(piece, words), order)
            e.ir.store(piece, e.address(values, at, piece.type), align=1)
            at = e.ir.add(at, e.ir.ctpop(part))
        return at

    return types.intp(array, types.intp, Vector(array.dtype, vector.lanes), types.int64), emit
