"""Everything that leans on Numba's private API: the disk cache, and compiling safely around forks and Ctrl-C.

If a piece of that API is gone, kernels only lose the service that needed it, except that trees need `compiled_for`.
"""

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba

from vicinal._runtime import cache, levels
from vicinal._runtime.threads import result_of

_CODE_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")

# What machine code is linked against. NumPy is reached only through Numba, and the suffix names Python's ABI.
TOOLCHAIN = f"Numba {numba.__version__} with LLVM {llvm.llvm_version_info[0]}"
_ABI = EXTENSION_SUFFIXES[0]

# Every kernel that has been defined, by its module and name.
KERNELS: dict[tuple[str, str], Any] = {}

# Whether a terminal has yet to be told why this process pauses.
owes_explanation = True


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """Overrule NUMBA_DISABLE_JIT, which is meant for its user's own code: vector operations have no Python form."""
    if not numba.config.DISABLE_JIT:
        yield
        return
    numba.config.DISABLE_JIT = 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = 1


def cache_on_disk(dispatcher: Any) -> None:
    """Make a jitted function keep its machine code between processes."""
    KERNELS[dispatcher.__module__, dispatcher.__name__] = dispatcher
    with contextlib.suppress(AttributeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func, fallback=dispatcher._cache)
        dispatcher.compile = functools.partial(dispatcher._cache.compile, dispatcher.compile)


class _KernelCache:
    """Stands in for Numba's cache, which notices edits to one file only and lets racing processes mix up entries."""

    def __init__(self, function: Callable[..., Any], fallback: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._module = function.__module__
        self._fallback = fallback
        self._compilations: list[contextlib.ExitStack] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fallback, name)

    def compile(self, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
        """Give `load_overload` a scope that lasts until Numba has compiled and saved what was missing."""
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock, jit_enabled(), contextlib.ExitStack() as scope:
            self._compilations.append(scope)
            scope.callback(self._compilations.pop)
            return load_or_compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            if levels.LEVEL and (compiled := self._load(signature, context, levels.LEVEL.name)):
                return compiled
            if compiled := self._load(signature, context, target := _target(context)):
                return compiled
            self._compilations[-1].enter_context(cache.claim(self._name, self._key(signature, target)))
            if compiled := self._load(signature, context, target):
                return compiled
            _explain_pause()
        return None

    def _load(self, signature: Any, context: Any, target: Any) -> Any:
        # Numba's own cache first refreshes the context, a quarter of a second that only compiling needs.
        with contextlib.suppress(Exception):
            from numba.core.compiler import CompileResult

            contents = cache.load(self._name, self._key(signature, target))
            if contents is not None:
                saved_signature, parts = pickle.loads(contents)
                # The key holds the names of the types, which two tuple classes may share.
                if saved_signature == signature:
                    if b"NRT_" in contents:  # The code links to Numba's allocator.
                        from numba.core.runtime import rtsys

                        rtsys.initialize(context)
                    return CompileResult._rebuild(context, *parts)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            from numba.core.serialize import dumps

            if not compiled.library.has_dynamic_globals:  # Those are addresses in this process.
                contents = dumps((signature, compiled._replace(type_annotation="")._reduce()))
                cache.save(self._name, self._key(signature, _target(compiled.target_context)), contents)

    def _key(self, signature: Any, target: Any) -> str:
        """Describe all that decides the machine code, apart from the sources."""
        settings = [getattr(numba.config, name) for name in _CODE_SETTINGS]
        return repr((self._module, signature, target, TOOLCHAIN, _ABI, settings))


def _target(context: Any) -> Any:
    """What this process compiles for: a level's name, if it was set to exactly that, or else its own processor."""
    target, level = context.codegen().magic_tuple(), levels.LEVEL
    return level.name if level and target[1:] == (level.processor, level.listed) else target


def _explain_pause() -> None:
    global owes_explanation
    if not owes_explanation or not os.isatty(2):
        return
    owes_explanation = False
    toolchain, *names = cache.prebuilt_contents() or [""]
    if not toolchain:
        reason = "none came with this installation"
    elif toolchain != TOOLCHAIN:
        reason = f"those that came are for {toolchain}, not {TOOLCHAIN}"
    elif not levels.LEVEL or levels.LEVEL.name not in names:
        reason = "those that came are for other processors"
    else:
        reason = "this call needs one that is not prebuilt"
    print(f"vicinal: compiling kernels, which are then kept, because {reason}", file=sys.stderr, flush=True)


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


class Compiled(NamedTuple):
    result: Any  # its type
    entry: Callable[..., Any]  # skips dispatch, so it trusts its caller to pass those very types
    address: int  # of the machine code, which takes Numba's own calling convention


def compiled_for(kernel: Any, *arguments: Any) -> Compiled:
    """The variant of a kernel for the types of these arguments."""
    entry = kernel._compile_for_args(*arguments)
    variant = next(each for each in list(kernel.overloads.values()) if each.entry_point is entry)
    address = variant.library.get_pointer_to_function(variant.fndesc.llvm_func_name)
    return Compiled(variant.signature.return_type, entry, address)


def hold_compiler_during_forks() -> None:
    """Make a fork wait for compilation in other threads, whose locks the child would inherit for ever."""
    with contextlib.suppress(ImportError, AttributeError):
        from llvmlite.binding.ffi import lib
        from numba.core.compiler_lock import global_compiler_lock

        # Hooks run last to first before a fork, which takes the locks in the compiler's own order.
        for lock in (lib._lock._lock, global_compiler_lock._lock):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
