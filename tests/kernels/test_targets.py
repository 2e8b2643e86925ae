"""Other processors than this one, each in a process of its own."""

import pytest

from search.processes import output_of
from vicinal._kernels.simd.target import HAS_AVX2

needs_avx2 = pytest.mark.skipif(not HAS_AVX2, reason="needs an x86 processor with AVX2")
AVX2, AVX512 = "+avx2,+fma", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"

# Rows of equal magnitudes drive the sums of bytes to their limits.
SEARCHES = """
from vicinal._kernels.simd import byte_dot
from vicinal._kernels.simd import target

def signs(rng, n, d):
    return rng.choice([-1.0, 1.0], (n, 1)) * np.where(rng.random((n, d)) < 0.02, -1, 1)

for path in {paths}:
    for kind in [*KINDS, signs]:
        for n, d in ((65, 2), (1100, 5), (300, 70), (130, 300)):
            X, Q = draw(kind, n, d, queries=9, dtype=np.float32)
            assert_exact(forced(X, path), X, Q, ks=[1, 20])
X, Q = draw(KINDS[0], 3000, 70, queries=9, dtype=np.float32)
index = Index(X, "manhattan", "brute")
assert index._shards[0].engine.space.byte_range
assert_exact(index, X, 2 * Q, metric="manhattan")
print(target.BLOCK, byte_dot.LIMIT, byte_dot.OFFSET)
"""

ASSEMBLY = """
import numba
from vicinal._kernels.simd.byte_dot import add_products, finished
from vicinal._kernels.simd import append_lanes, load
from vicinal._kernels.simd.target import BLOCK

@numba.njit("void(int32[::1], int32)", _nrt=False)
def products(words, query):
    append_lanes(words, 0, finished(add_products(load(words, 0, BLOCK), load(words, BLOCK, BLOCK), query)), query)

print(products.inspect_asm(products.signatures[0]))
"""


@pytest.mark.parametrize(
    ("name", "features", "layout"),
    [pytest.param("haswell", AVX2, "16 90 90", marks=needs_avx2), ("generic", "", "0 0")],
)
def test_older_processors_give_exact_answers(name, features, layout):
    code = SEARCHES.format(paths=["cells", "tree"])
    assert output_of(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features).endswith(layout)


@needs_avx2
@pytest.mark.parametrize(("features", "layout"), [(AVX512, "64 90 90"), (AVX512 + ",+avx512vnni", "64 127 128")])
def test_newer_processors_layouts_give_exact_answers(features, layout):
    before = f"from kernels.documented import pretend; pretend({features!r})"
    assert output_of(SEARCHES.format(paths=["cells"]), before) == layout


@needs_avx2
@pytest.mark.parametrize(
    ("name", "features", "instruction", "register"),
    [
        ("skylake-avx512", AVX512, "vpmaddubsw", "zmm"),
        ("icelake-server", AVX512 + ",+avx512vnni", "vpdpbusd", "zmm"),
        ("alderlake", AVX2 + ",+avxvnni", "{vex}", "ymm"),
    ],
)
def test_newer_processors_get_their_own_dot_product(name, features, instruction, register):
    assembly = output_of(ASSEMBLY, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert any(instruction in line and register in line for line in assembly.splitlines())
