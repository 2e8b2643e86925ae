"""Compiling in worker processes, since Numba compiles one function at a time and for one target in each.

A worker must learn its target before it imports Numba, so this file imports that only inside functions.
"""

import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vicinal._runtime.levels import Level

# More would mostly wait for one another's kernels, at over half a gigabyte each.
_MOST_WORKERS = 6


@dataclass(frozen=True, order=True)
class Variant:
    """A kernel for one signature, which is known by its text since equal ones may pickle differently."""

    module: str
    name: str
    text: str
    signature: bytes = field(compare=False)


def compile_ahead(all_levels: bool, includes_rare: bool, on_level: Callable[[str], object]) -> dict[str, int]:
    """Fill the cache for this processor's vector level, or for all of its platform. Return each one's count of kernels.

    A level that cannot run here gets the signatures that this processor's own has needed.
    """
    from vicinal._ahead.calls import calls
    from vicinal._runtime import levels

    others = [level for level in levels.LEVELS if all_levels and level != levels.LEVEL]
    found: dict[str, list[Variant]] = {}
    for level in (levels.LEVEL, *others):
        on_level(name := level.name if level else "this processor")
        if level is None or level.features <= levels.AVAILABLE:
            variants = sorted(set().union(*_map(_make, calls(includes_rare), level)))
        else:
            _map(_compiles, variants := next(iter(found.values())), level)
        if lost := _map(_first_to_compile, [variants], level)[0]:
            raise OSError(
                f"The kernel {lost} was compiled but could not be kept. Set NUMBA_CACHE_DIR to a writable folder."
            )
        found[name] = variants
    return {name: len(variants) for name, variants in found.items()}


def _map(function: Callable[[Any], Any], items: list[Any], level: "Level | None") -> list[Any]:
    """In new processes."""
    from vicinal._runtime.threads import thread_count

    variables = {"NUMBA_CPU_NAME": level.processor, "NUMBA_CPU_FEATURES": level.listed} if level else {}
    count, context = min(thread_count(-1), len(items), _MOST_WORKERS), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _start, (variables,)) as pool:
        return list(pool.map(function, items))


def _start(variables: dict[str, str]) -> None:
    os.environ.update(variables, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)  # The compiler makes many objects and little garbage.
    from vicinal._runtime import numba_internals

    numba_internals.owes_explanation = False


def _make(call: Callable[[], object]) -> set[Variant]:
    """All that this process has needed so far."""
    from joblib import parallel_config

    from vicinal._runtime.numba_internals import KERNELS

    for n_jobs in (1, 4):  # What is found must not depend on this machine's cores.
        # Processes that scikit-learn started would hold up this one's exit by five minutes.
        with parallel_config("threading", n_jobs=n_jobs):
            call()
    needed = ((place, signature) for place, kernel in KERNELS.items() for signature in kernel.signatures)
    return {Variant(*place, repr(signature), pickle.dumps(signature)) for place, signature in needed}


def _compiles(variant: Variant) -> bool:
    """Load a kernel without running it, and return whether it had to be compiled."""
    kernel = getattr(importlib.import_module(variant.module), variant.name)
    misses = kernel.stats.cache_misses.total()
    kernel.compile(pickle.loads(variant.signature))
    return kernel.stats.cache_misses.total() > misses


def _first_to_compile(variants: list[Variant]) -> str | None:
    return next((variant.name for variant in variants if _compiles(variant)), None)
