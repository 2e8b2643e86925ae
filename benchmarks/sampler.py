"""How long the main thread holds the GIL, by sampling. It needs POSIX signals."""

import contextlib
import ctypes
import functools
import signal
from collections.abc import Callable, Iterator
from types import FrameType

import numba
import numpy as np
from numba.extending import intrinsic

INTERVAL = 250e-6  # seconds
_CLOCKS_PER_SECOND = 1e6
_LAST, _HELD, _RELAYED = range(3)

_state = np.zeros(3, np.int64)


def gil_seconds() -> float:
    """The CPU time so far that ended in a sample at which the GIL was held."""
    return _state.item(_HELD) / _CLOCKS_PER_SECOND


@contextlib.contextmanager
def sampling(observer: Callable[[FrameType], None] | None = None) -> Iterator[None]:
    """After each sample, as soon as Python runs again, `observer` is shown the current frame."""
    library, handler = ctypes.CDLL(None), _handler()
    previous = signal.signal(signal.SIGALRM, lambda _, frame: observer and observer(frame))
    # Python's handlers run only with the GIL, so the sample is taken by one in machine code.
    library.signal(signal.SIGALRM, ctypes.c_void_p(handler.address))
    _state[_LAST], _state[_RELAYED] = _c_function("clock", ctypes.c_long)(), observer is not None
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _c_function(name: str, *types: type) -> Callable:
    return ctypes.CFUNCTYPE(*types)((name, ctypes.pythonapi))


@intrinsic
def _pointer(context, address):
    def lower(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.int64)(address), lower


@functools.cache
def _handler():
    clock, holds_gil = _c_function("clock", ctypes.c_long), _c_function("PyGILState_Check", ctypes.c_int)
    relay, address = _c_function("PyErr_SetInterruptEx", ctypes.c_int, ctypes.c_int), _state.ctypes.data

    @numba.cfunc("void(intc)")
    def sample(number):
        state, now = _pointer(address), clock()
        if holds_gil():
            state[_HELD] += now - state[_LAST]
        state[_LAST] = now
        if state[_RELAYED]:
            relay(number)

    return sample
