"""Run the kernels as they are laid out for another processor, with its instructions spelled out in plain IR."""

from llvmlite import ir

from vicinal._runtime import levels, numba_internals

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
# These do not depend on the layout. Other kernels must stay out of the cache, which would take them for the host's.
_SHARED = ("ranking", "distances", "counting_sort", "copies")


def _products(e, a, b, group, widen_a):
    """The 32-bit sums of each `group` adjacent products. `b` is signed."""
    wide = ir.VectorType(I32, a.type.count)
    products = e.ir.mul(widen_a(a, wide), e.ir.sext(b, wide))
    total = e.shuffle(products, range(0, wide.count, group))
    for member in range(1, group):
        total = e.ir.add(total, e.shuffle(products, range(member, wide.count, group)))
    return total


def _saturated(e, sums):
    for relation, limit in (("<", 32767), (">", -32768)):
        limits = sums.type([limit] * sums.type.count)
        sums = e.ir.select(e.ir.icmp_signed(relation, sums, limits), sums, limits)
    return e.ir.trunc(sums, ir.VectorType(I16, sums.type.count))


_MEANINGS = {
    "vpdpbusd": lambda e, sums, a, b: e.ir.add(sums, _products(e, e.recast(a, I8), e.recast(b, I8), 4, e.ir.zext)),
    "sdot": lambda e, sums, a, b: e.ir.add(sums, _products(e, a, b, 4, e.ir.sext)),
    "pmaddubs": lambda e, a, b: _saturated(e, _products(e, a, b, 2, e.ir.zext)),
    "pmaddw": lambda e, a, b: _products(e, a, b, 2, e.ir.sext),
}


def pretend(features):
    """Call this before any kernel module is imported."""
    levels.LEVEL, levels.FEATURES = None, frozenset(features.replace("+", "").split(","))
    from vicinal._kernels.simd import lowering  # Its package reads the features.

    call, cache_on_disk = lowering.Emitter.call, numba_internals.cache_on_disk

    def spelled_out(e, name, result, *args):
        meaning = next((_MEANINGS[part] for part in name.split(".") if part in _MEANINGS), None)
        return meaning(e, *args) if meaning else call(e, name, result, *args)

    lowering.Emitter.call = spelled_out
    numba_internals.cache_on_disk = lambda kernel: kernel.__module__.endswith(_SHARED) and cache_on_disk(kernel)
