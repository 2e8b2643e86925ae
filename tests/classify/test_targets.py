from fractions import Fraction

import numpy as np
import pytest

from vicinal.classify.targets import encode, split_exactly


@pytest.mark.parametrize(
    "values",
    [
        np.array([3, 0, 3, 7]),
        np.array([-128, 127, 5] * 20, np.int8),
        np.array([2**64 - 1, 2**64 - 3], np.uint64),
        np.array([2**63 - 1, 2**63 - 3], np.uint64),
        np.array([-(2**63), 2**63 - 1, 0]),
        np.array([True, True]),
        np.array([2.0, -1.0, 2.0]),
        np.array(["b", "a", "b"]),
        np.array(["b", "a", "b"], object),
    ],
)
def test_encoding_agrees_with_sorting(values):
    classes, codes = encode(values)
    expected_classes, expected_codes = np.unique(values, return_inverse=True)
    np.testing.assert_array_equal(classes, expected_classes, strict=True)
    np.testing.assert_array_equal(codes, expected_codes)


@pytest.mark.parametrize("exponents", [(0, 1), (-30, 30), (-1074, -1000), (-1074, 950)])
def test_parts_lose_nothing_and_add_up_without_rounding(exponents):
    rng = np.random.default_rng(0)
    values = np.ldexp(rng.uniform(-0.2, 1, 255), rng.integers(*exponents, 255))
    parts = split_exactly(values)
    np.testing.assert_array_equal(sum(parts), values)
    assert sum(Fraction(part.cumsum()[-1]) for part in parts) == sum(map(Fraction, values))


def test_counts_need_one_part():
    assert len(split_exactly(np.arange(1000.0))) == len(split_exactly(np.zeros(3))) == 1
