"""Elementary functions of vectors, for sums that promise a tolerance and not the last bit."""

import math
from typing import Any

import numpy as np
from numba import types
from numpy.polynomial import Chebyshev, Polynomial

from vicinal._kernels.simd import Lanes, lanewise, maximum, nearest_integer
from vicinal._kernels.simd.lowering import I8, I32, Emitter, Vector, operation
from vicinal._kernels.simd.target import HAS_AVX512
from vicinal._runtime.compiling import inline

# The relative error of `power_of_two` is below this, for arguments within ±EXPONENT_LIMIT.
POWER_ERROR = 1e-10
EXPONENT_LIMIT = 900.0

# Adding this leaves the nearest integer in a float's lowest bits.
_ROUNDER = 1.5 * 2.0**52
_POWER_SERIES = tuple(map(float, Chebyshev.interpolate(np.exp2, 7, [-0.5, 0.5]).convert(kind=Polynomial).coef))
_FRACTION_SERIES = tuple(map(float, Chebyshev.interpolate(np.exp2, 7, [0, 1]).convert(kind=Polynomial).coef))
_SHORT_POWER_SERIES = tuple(map(float, Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef))
_SINE_SERIES = tuple((-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(9))

square_root, arcsine = lanewise("sqrt"), lanewise("asin")


def _multiply_add(e: Emitter, a: Any, b: Any, c: Any) -> Any:
    return e.call(f"llvm.fmuladd.v{e.result.count}f64", e.result, a, b, c)


@operation
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""
    return a(a, b, a), lambda e, x, y, z: _multiply_add(e, x, e.operand(y, b, a), z)


def _polynomial(coefficients: tuple[float, ...]) -> Any:
    def describe(x: Any) -> Any:
        def emit(e: Emitter, value: Any) -> Any:
            total = e.result([coefficients[-1]] * x.lanes)
            for coefficient in coefficients[-2::-1]:
                total = _multiply_add(e, total, value, e.result([coefficient] * x.lanes))
            return total

        return x(x), emit

    return operation(describe)


_power_series, _sine_series = _polynomial(_POWER_SERIES), _polynomial(_SINE_SERIES)
_fraction_series = _polynomial(_FRACTION_SERIES)


@operation
def _add_to_exponent(x: Any, rounded: Any) -> Any:
    def emit(e: Emitter, value: Any, whole: Any) -> Any:
        words = e.context.get_value_type(Vector(types.int64, x.lanes))
        shifted = e.ir.shl(e.ir.bitcast(whole, words), words([52] * x.lanes))
        return e.ir.bitcast(e.ir.add(e.ir.bitcast(value, words), shifted), e.result)

    return x(x, x), emit


@inline
def power_of_two(x: Lanes) -> Lanes:
    rounded = x + _ROUNDER
    return _add_to_exponent(_power_series(x - (rounded - _ROUNDER)), rounded)


def _avx512(e: Emitter, name: str, a: Any, b: Any) -> Any:
    """On all eight lanes, in the current rounding mode."""
    return e.call(f"llvm.x86.avx512.mask.{name}.pd.512", a.type, a, b, a, I8(-1), I32(4))


@operation
def _fraction(x: Any) -> Any:
    """x - floor(x)."""
    return x(x), lambda e, value: e.join([_avx512(e, "reduce", piece, I32(9)) for piece in e.pieces(value, 8)])


@operation
def _scaled(x: Any, exponent: Any) -> Any:
    """x × 2^floor(exponent)."""

    def emit(e: Emitter, value: Any, power: Any) -> Any:
        return e.join(
            [_avx512(e, "scalef", *pair) for pair in zip(e.pieces(value, 8), e.pieces(power, 8), strict=True)]
        )

    return x(x, x), emit


@inline
def _power_by_scaling(x: Lanes) -> Lanes:
    return _scaled(_fraction_series(_fraction(x)), x)


# As accurate as `power_of_two`, but its error depends on the processor.
quick_power_of_two = _power_by_scaling if HAS_AVX512 else power_of_two


@operation
def _two_to_the(whole: Any) -> Any:
    """For float32 lanes that hold small whole numbers."""

    def emit(e: Emitter, value: Any) -> Any:
        words = e.context.get_value_type(Vector(types.int32, whole.lanes))
        biased = e.ir.add(e.ir.fptosi(value, words), words([127] * whole.lanes))
        return e.ir.bitcast(e.ir.shl(biased, words([23] * whole.lanes)), e.result)

    return whole(whole), emit


@inline
def halvings(x: Lanes) -> Lanes:
    """2 to the power of float32 lanes of at most 0, to six digits. It stops at 2⁻⁴⁴: denormal numbers are slow."""
    x = maximum(x, -44.0)
    whole = nearest_integer(x)
    x, c = x - whole, _SHORT_POWER_SERIES
    return (((((x * c[5] + c[4]) * x + c[3]) * x + c[2]) * x + c[1]) * x + c[0]) * _two_to_the(whole)


@inline
def quarter_sine(x: Lanes) -> Lanes:
    """sin(πx/2) on [0, 1], to a relative 1e-13."""
    return _sine_series(x * x) * x
