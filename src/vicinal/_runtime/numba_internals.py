"""Everything that leans on Numba's private API: the disk cache, and compiling safely around forks and Ctrl-C.

If a piece of that API is gone, kernels still run; they only lose the service that needed it.
"""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite
import numba
import numpy as np

from vicinal._runtime import cache
from vicinal._runtime.threads import result_of

_CODE_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")


def cache_on_disk(dispatcher: Any) -> None:
    """Make a jitted function keep its machine code between processes."""
    with contextlib.suppress(AttributeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func, fallback=dispatcher._cache)


class _KernelCache:
    """Stands in for Numba's cache, which notices edits to one file only and lets racing processes mix up entries."""

    def __init__(self, function: Callable[..., Any], fallback: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._module = function.__module__
        self._fallback = fallback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fallback, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache first refreshes the context, a quarter of a second that only compiling needs.
        with contextlib.suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            contents = cache.load(self._name, self._key(signature, context))
            if contents is not None:
                saved_signature, parts = pickle.loads(contents)
                # The key holds the names of the types, which two tuple classes may share.
                if saved_signature == signature:
                    if b"NRT_" in contents:  # The code links to Numba's allocator.
                        rtsys.initialize(context)
                    return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            from numba.core.serialize import dumps

            if not compiled.library.has_dynamic_globals:  # Those are addresses in this process.
                contents = dumps((signature, compiled._reduce()))
                cache.save(self._name, self._key(signature, compiled.target_context), contents)

    def _key(self, signature: Any, context: Any) -> str:
        """Describe all that decides the machine code, apart from the sources."""
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        settings = [getattr(numba.config, name) for name in _CODE_SETTINGS]
        processor_and_features = context.codegen().magic_tuple()
        return repr((self._module, signature, processor_and_features, versions, settings))


def compile_off_main_thread(dispatcher: Any) -> None:
    """Make Ctrl-C during compilation a prompt KeyboardInterrupt.

    Raised inside the compiler, it would wait for LLVM, and could be lost in a callback or come out as another error.
    The interrupted compilation runs to its end, so the next call finds it done.
    """
    compile_for_args = getattr(dispatcher, "_compile_for_args", None)
    if compile_for_args is None:
        return

    def compile_and_wait(*arguments: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return compile_for_args(*arguments)
        pool = ThreadPoolExecutor(1, thread_name_prefix="vicinal-compiler")
        try:
            compilation = pool.submit(compile_for_args, *arguments)
        except RuntimeError:  # No thread can start, as at interpreter shutdown.
            return compile_for_args(*arguments)
        pool.shutdown(wait=False)
        return result_of(compilation)

    dispatcher._compile_for_args = compile_and_wait


def hold_compiler_during_forks() -> None:
    """Make a fork wait for compilation in other threads, whose locks the child would inherit for ever."""
    with contextlib.suppress(ImportError, AttributeError):
        from llvmlite.binding.ffi import lib
        from numba.core.compiler_lock import global_compiler_lock

        # Hooks run last to first before a fork, which takes the locks in the compiler's own order.
        for lock in (lib._lock._lock, global_compiler_lock._lock):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
