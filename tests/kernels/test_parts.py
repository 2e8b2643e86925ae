"""Small kernels against NumPy."""

import numba
import numpy as np
import pytest

from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.selection import SPARE, kth_smallest
from vicinal._kernels.simd import load, rough_power, store
from vicinal.search.lists import entries_for, ranked

SIZES = [1, 2, 15, 16, 17, 31, 32, 33, 127, 128, 129, 256, 257, 513, 2049]


def awkward_keys(size):
    rng = np.random.default_rng(size)
    yield from (rng.random(size), np.arange(size), np.arange(size, 0, -1), np.arange(size) % 3, np.zeros(size))
    yield 1 + rng.integers(0, 9, size) * 2.0**-52
    yield rng.choice([0, 5e-324, 1e-300, 1, np.inf], size)


@numba.njit
def select(keys, count, k, scratch):
    return kth_smallest(keys, 3, count, k, scratch)


@numba.njit
def rough_powers(values, p, out):
    for at in range(0, len(values), 8):
        store(out, at, rough_power.rough_power(load(values, at, 8), p))


@pytest.mark.parametrize("size", SIZES)
def test_the_kth_smallest_ignores_what_lies_beside_the_keys(size):
    for keys in awkward_keys(size):
        padded = np.concatenate([[-1] * 3, keys, [-1] * SPARE]).astype(np.float32)
        found = [select(padded, size, k, np.empty(size + SPARE, np.float32)) for k in range(1, size + 1)]
        np.testing.assert_array_equal(found, np.sort(keys).astype(np.float32))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("k", "limit"), [(0, np.inf), (0, 0.5), (3, np.inf), (40, 1.0)])
def test_lists_are_ranked_by_distance_and_row_and_keep_their_ties(size, k, limit):
    for distances in awkward_keys(size):
        rows, listed = np.random.default_rng(0).permutation(size), entries_for(size)
        listed.distances[:size], listed.rows[:size] = distances, rows
        found = ranked(np.arange(2), np.array([0, 0, size]), listed, np.full(2, limit), k)
        order = np.lexsort((rows, distances))
        order = order[distances[order] <= (min(limit, distances[order[k - 1]]) if 0 < k <= size else limit)]
        assert found.offsets.tolist() == [0, 0, len(order)]
        np.testing.assert_array_equal(found.rows, rows[order])
        np.testing.assert_array_equal(found.distances, distances[order])


def test_counting_sort_is_stable():
    keys = np.random.default_rng(0).integers(1, 9, 500, dtype=np.int32)
    order, ends = sorted_by_key(keys, 11)
    np.testing.assert_array_equal(order, keys.argsort(kind="stable"))
    np.testing.assert_array_equal(np.diff(ends), np.bincount(keys, minlength=11))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [1.0001, 1.5, 3.0, 7.3, 32.0])
def test_rough_powers_keep_their_stated_error(dtype, p):
    limit = rough_power.exponent_limit(np.finfo(dtype).bits)
    values = np.exp2(np.linspace(-limit, limit, 1 << 18) / p).astype(dtype)
    rough_powers(values, p, powers := np.empty_like(values))
    assert np.abs(powers.astype(np.float64) ** (1 / p) / values - 1).max() < rough_power.RELATIVE_ERROR
    ends = np.repeat(np.array([0, np.finfo(dtype).max], dtype), 4)
    rough_powers(ends, p, powers := np.empty_like(ends))
    np.testing.assert_allclose(powers, np.repeat([2.0**-limit, 2.0**limit], 4), rtol=1e-4)
