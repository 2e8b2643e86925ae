"""How near the search's kernels come to the limits of one core."""

from collections.abc import Callable

import numpy as np

from benchmarks.markdown import Table
from benchmarks.timing import timed
from vicinal import Index
from vicinal._kernels.search.norms import EUCLIDEAN, INNER_PRODUCT
from vicinal._kernels.simd import byte_dot, item, lane_sum, load, spread
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import aligned
from vicinal._runtime.compiling import kernel
from vicinal.metrics.products import Products

INTRODUCTION = """\
One thread, on normal noise. A limit is a bare loop of the same instructions on data in the first cache, or one that
only reads memory. A term is one coordinate of one pair. Queries are timed whole, from the call to the sorted result."""

ROUNDS, STEPS = 20_000, 48


@kernel
def _float_products(values: np.ndarray) -> float:
    a = b = c = d = e = spread(values, 0, BLOCK)
    for _ in range(ROUNDS):
        for at in range(STEPS):
            x = load(values, at * BLOCK, BLOCK)
            a, b, c = a + x * item(values, at), b + x * item(values, at + 64), c + x * item(values, at + 128)
            d, e = d + x * item(values, at + 192), e + x * item(values, at + 256)
    return lane_sum(a + b + c + d + e)


@kernel
def _byte_products(words: np.ndarray) -> int:
    a = b = c = d = e = spread(words, 0, BLOCK)
    for _ in range(ROUNDS):
        for at in range(STEPS):
            x = load(words, at * BLOCK, BLOCK)
            a, b = byte_dot.add_products(a, x, item(words, at)), byte_dot.add_products(b, x, item(words, at + 64))
            c = byte_dot.add_products(c, x, item(words, at + 128))
            d = byte_dot.add_products(d, x, item(words, at + 192))
            e = byte_dot.add_products(e, x, item(words, at + 256))
    return lane_sum(a + b + c + d + e)


@kernel
def _read(words: np.ndarray) -> int:
    total = spread(words, 0, 32)
    for at in range(0, len(words), 32):
        total += load(words, at, 32)
    return lane_sum(total)


def _rate(amount: float, job: Callable[[], object]) -> float:
    """Billions a second, at the best of several runs."""
    return amount / min(timed(job)[0] for _ in range(6)) / 1e9


def _ones(count: int, dtype: type) -> np.ndarray:
    values = aligned((count,), dtype)
    values.fill(1)
    return values


def run(only: str) -> None:
    table, rng = Table(INTRODUCTION), np.random.default_rng(0)

    def add(name: str, unit: str, rate: float, limit: float) -> None:
        share = f"{rate / limit:.0%}"
        table.add({"kernel": name, "billions a second": f"{rate:.3g} {unit}", "limit": f"{limit:.3g}", "share": share})

    def noise(count: int, width: int) -> np.ndarray:
        return rng.standard_normal((count, width), np.float32)

    floats, words, large = _ones(4096, np.float32), _ones(4096, np.int32), _ones(1 << 26, np.int32)
    float_limit = _rate(ROUNDS * STEPS * 5 * BLOCK, lambda: _float_products(floats))
    points = noise(4096, 128)
    for name, norm in (("projection onto axes", INNER_PRODUCT), ("distances to cells", EUCLIDEAN)):
        fixed = Products(points[:128], norm)
        add(name, "terms", _rate(128 * points.size, lambda: fixed.keys(points)), float_limit)  # noqa: B023

    X, Q = noise(100_000, 8), noise(5000, 8)
    tree = Index(X, algorithm="tree", n_jobs=1)
    terms = tree._shards[0].engine.leaves_per_query(Q, 10) * 32 * Q.size
    add("tree query, 8 columns", "terms", _rate(terms, lambda: tree.query(Q, 10)), float_limit)

    if byte_dot.INSTRUCTION is not None:
        byte_limit = _rate(ROUNDS * STEPS * 5 * BLOCK * 4, lambda: _byte_products(words))
        for width in (32, 128, 1000):
            X, Q = noise(12_800_000 // width, width), noise(1000, width)
            scan = Index(X, algorithm="brute", n_jobs=1)
            rate = _rate(X.size * len(Q), lambda: scan.query(Q, 10))  # noqa: B023
            add(f"8-bit scan, {width:,} columns", "terms", rate, byte_limit)
        X = noise(1_000_000, 256)
        scan = Index(X, algorithm="brute", n_jobs=1)
        rate = _rate(X.size, lambda: scan.query(X[:1], 10))
        add("8-bit scan of 256 MB, one query", "bytes", rate, _rate(large.nbytes, lambda: _read(large)))
    table.close()
