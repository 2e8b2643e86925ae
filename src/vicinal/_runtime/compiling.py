"""How kernels are compiled: lazily, without the GIL and without reference counting."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so reference counts would only slow their inner calls.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast(Function, numba.njit(nogil=True, **OPTIONS)(function))


def inline(function: Function) -> Function:
    """Let kernels call a function, which LLVM then folds into them."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Let kernels call a function that is too large or too rarely run to be folded into them."""
    return cast(Function, register_jitable(**OPTIONS)(function))
