"""Dot products of 8-bit integers, by whichever instruction the target has. A 32-bit lane holds four coordinates."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from vicinal._kernels.simd.lowering import I8, I16, I32, I64, Emitter, operation
from vicinal._kernels.simd.target import BLOCK, FEATURES, HAS_AVX2, HAS_AVX512


class Instruction(NamedTuple):
    name: str
    lanes: int
    limit: int  # the largest magnitude of a coordinate
    offset: int  # added to the rows' coordinates, where the instruction wants them unsigned
    pair_sums: str = ""  # if set, a lane keeps two 16-bit sums, and this instruction adds them


def _instruction() -> Instruction | None:
    if "dotprod" in FEATURES:
        return Instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", 4, 127, 0)
    if HAS_AVX512 and "avx512vnni" in FEATURES:
        return Instruction("llvm.x86.avx512.vpdpbusd.512", 16, 127, 128)
    # Two products must fit 16 bits, or the instruction saturates: 2 * (90 + 90) * 90 < 2**15.
    if HAS_AVX512:
        return Instruction("llvm.x86.avx512.pmaddubs.w.512", 16, 90, 90, "llvm.x86.avx512.pmaddw.d.512")
    if "avxvnni" in FEATURES:
        return Instruction("llvm.x86.avx512.vpdpbusd.256", 8, 127, 128)
    if HAS_AVX2:
        return Instruction("llvm.x86.avx2.pmadd.ub.sw", 8, 90, 90, "llvm.x86.avx2.pmadd.wd")
    return None


INSTRUCTION = _instruction()
_, _LANES, LIMIT, OFFSET, _PAIR_SUMS = INSTRUCTION or Instruction("", 0, 0, 0)

# 16-bit sums save a multiplication for each product. They wrap, so they are right if the true sum fits at the end.
NARROW_SUMS = bool(_PAIR_SUMS)
_SUM = I16 if NARROW_SUMS else I32


def flip_for(are_signed: bool) -> int:
    """The bit to flip in a row's bytes, to give them the signedness that the instruction takes."""
    return 0x80 if INSTRUCTION and are_signed == bool(OFFSET) else 0


@operation
def load_from_words(array: Any, start: Any, column: Any, like: Any) -> Any:
    """As `load_like`, for a row of flipped bytes in a transposed block. Several lanes must be whole words."""

    def emit(e: Emitter, values: Any, first: Any, at: Any, _: Any) -> Any:
        part = ir.VectorType(I8, min(like.lanes, 4))
        at = e.ir.add(e.ir.mul(e.ir.lshr(at, I64(2)), I64(4 * BLOCK)), e.ir.and_(at, I64(3)))
        found = ir.VectorType(ir.IntType(8 * part.count), like.lanes // part.count)(None)
        for word in range(found.type.count):
            address = e.address(values, e.ir.add(e.ir.add(first, at), I64(4 * BLOCK * word)), found.type.element)
            found = e.ir.insert_element(found, e.ir.load(address, align=1), I32(word))
        found = e.recast(found, I8)
        return e.read_as(e.ir.xor(found, found.type([flip_for(array.dtype.signed)] * like.lanes)), array.dtype)

    return like(array, types.intp, types.intp, like), emit


@operation
def add_products(sums: Any, rows: Any, query: Any) -> Any:
    """Add to each lane the products of its four bytes in `rows` with the four bytes of the word `query`."""

    def emit(e: Emitter, totals: Any, x: Any, word: Any) -> Any:
        assert INSTRUCTION is not None
        # LLVM 20 wants vpdpbusd's bytes as words. Later ones want bytes, but still read the older form.
        operand = I32 if "vpdpbusd" in INSTRUCTION.name else I8
        q, results = e.recast(e.spread(word, _LANES), operand), []
        for total, piece in zip(e.pieces(totals, _LANES), e.pieces(x, _LANES), strict=True):
            if NARROW_SUMS:
                halves = e.recast(total, I16)
                products = e.call(INSTRUCTION.name, halves.type, e.recast(piece, I8), q)
                results.append(e.recast(e.ir.add(halves, products), I32))
            else:
                results.append(e.call(INSTRUCTION.name, total.type, total, e.recast(piece, operand), q))
        return e.join(results)

    return sums(sums, rows, types.int32), emit


@operation
def larger_bytes(rows: Any, query: Any) -> Any:
    """The larger of each byte and the byte in the same place of the word `query`, both with the offset."""

    def emit(e: Emitter, x: Any, word: Any) -> Any:
        a, b = e.recast(x, I8), e.recast(e.spread(word, rows.lanes), I8)
        return e.recast(e.ir.select((e.ir.icmp_unsigned if OFFSET else e.ir.icmp_signed)(">", a, b), a, b), I32)

    return rows(rows, types.int32), emit


@operation
def finished(sums: Any) -> Any:
    """The 32-bit dot products that running sums stand for."""

    def emit(e: Emitter, totals: Any) -> Any:
        if not NARROW_SUMS:
            return totals
        ones = ir.VectorType(I16, 2 * _LANES)([1] * (2 * _LANES))
        return e.join(
            [e.call(_PAIR_SUMS, piece.type, e.recast(piece, I16), ones) for piece in e.pieces(totals, _LANES)]
        )

    return sums(sums), emit


@operation
def cancelling(sums: Any) -> Any:
    """The word that running sums must start from to come to zero where the first lane came to its value."""

    def emit(e: Emitter, totals: Any) -> Any:
        first = e.recast(e.shuffle(totals, [0]), _SUM)
        return e.ir.bitcast(e.ir.sub(first.type(None), first), I32)

    return types.int32(sums), emit
