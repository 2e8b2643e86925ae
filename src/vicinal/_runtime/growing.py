"""Arrays that are appended to cheaply, while every earlier value stays as it was."""

from typing import Any, Literal

import numpy as np

from vicinal._runtime.arrays import Array


class Growing:
    """`values` never changes. The first to extend it gets the spare room behind it, and any other makes a copy."""

    __slots__ = ("_room", "values")

    def __init__(self, values: Array, room: Array | None = None) -> None:
        self.values, self._room = values, [] if room is None else [room]

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)

    def extended(self, more: Array, order: Literal["C", "F"] = "C") -> "Growing":
        """The values and then `more`, in a type that holds both."""
        old = self.values
        size = len(old) + len(more)
        dtype = old.dtype if old.dtype is more.dtype else np.promote_types(old.dtype, more.dtype)
        try:
            room = self._room.pop()  # in one step, so that two threads cannot both get it
        except IndexError:
            room = old[:0]
        if len(room) < size or dtype != old.dtype:
            room = np.empty((size + len(old), *old.shape[1:]), dtype, order)
            room[: len(old)] = old
        room[len(old) : size] = more
        return Growing(room[:size], room)
