"""x ** p in a few vector instructions, from the bits of a float and two short polynomials."""

from typing import Any

import numpy as np
from numba import types

from vicinal._kernels.simd.lowering import Emitter, Vector, operation

# The result is (x * (1 + e)) ** p with |e| below this, for p >= 1, as long as it lies between the two limits below.
RELATIVE_ERROR = 1e-4


def exponent_limit(bit_width: int) -> int:
    """Results are held between 2 to the minus and plus this, so that sums of them stay finite and normal."""
    return 96 if bit_width == 32 else 960


def _polynomial(function: Any, degree: int) -> list[float]:
    """Coefficients, highest first, that match the function at Chebyshev's points on [0, 1]."""
    points = (1 + np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    return list(map(float, np.linalg.solve(np.vander(points), function(points))))


_LOG2, _EXP2 = _polynomial(lambda fraction: np.log2(1 + fraction), 5), _polynomial(np.exp2, 4)


@operation
def rough_power(x: Any, p: Any) -> Any:
    width = x.element.bitwidth
    digits, bias = (23, 127) if width == 32 else (52, 1023)

    def emit(e: Emitter, value: Any, exponent: Any) -> Any:
        b = e.ir
        integers, words = (e.context.get_value_type(Vector(kind, x.lanes)) for kind in (_integer(width), types.int32))

        def number(constant: float) -> Any:
            return e.result([constant] * x.lanes)

        def integer(constant: int) -> Any:
            return integers([constant] * x.lanes)

        def evaluate(coefficients: list[float], at: Any) -> Any:
            total = number(coefficients[0])
            for coefficient in coefficients[1:]:
                total = e.call(f"llvm.fmuladd.v{x.lanes}f{width}", e.result, total, at, number(coefficient))
            return total

        raw = b.bitcast(value, integers)
        whole = b.sub(b.lshr(raw, integer(digits)), integer(bias))
        mantissa = b.bitcast(b.or_(b.and_(raw, integer((1 << digits) - 1)), integer(bias << digits)), e.result)
        log = b.fadd(b.sitofp(b.trunc(whole, words), e.result), evaluate(_LOG2, b.fsub(mantissa, number(1.0))))
        log = b.fmul(log, e.operand(exponent, p, x))
        for relation, limit in (("<", exponent_limit(width)), (">", -exponent_limit(width))):
            log = b.select(b.fcmp_ordered(relation, log, number(limit)), log, number(limit))
        # Truncation rounds down only above zero, hence the shift.
        floor = b.sub(b.fptosi(b.fadd(log, number(1024.0)), words), words([1024] * x.lanes))
        fraction = b.bitcast(evaluate(_EXP2, b.fsub(log, b.sitofp(floor, e.result))), integers)
        return b.bitcast(b.add(fraction, b.shl(b.sext(floor, integers), integer(digits))), e.result)

    return x(x, p), emit


def _integer(width: int) -> Any:
    return types.int32 if width == 32 else types.int64
