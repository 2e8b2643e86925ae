"""How kernels are compiled: lazily, without the GIL and without reference counting."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from vicinal._runtime import numba_internals

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so reference counts would only slow their inner calls.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

numba_internals.hold_compiler_during_forks()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on its first call, which must come after its module's import."""
    with numba_internals.jit_enabled():
        dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    # The cache knows a kernel by its name and the sources in _kernels, which say nothing of closures or other code.
    if function.__module__.startswith("vicinal._kernels.") and function.__qualname__ == function.__name__:
        numba_internals.cache_on_disk(dispatcher)
        numba_internals.compile_off_main_thread(dispatcher)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Let kernels call a function, which LLVM then folds into them."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Let kernels call a function that is too large or too rarely run to be folded into them."""
    return cast(Function, register_jitable(**OPTIONS)(function))
