"""Named tuples with methods that kernels can call.

A tuple's class is part of a kernel's signature, so one kernel serves many classes and is still cached on disk, which
functions passed as arguments are not.
"""

import functools
import inspect
from typing import Any, TypeVar

from numba import types
from numba.extending import overload_method

from vicinal._runtime.compiling import OPTIONS

Class = TypeVar("Class", bound=type)


@functools.cache
def _register(name: str, parameters: inspect.Signature) -> None:
    def find(self: Any, *_: Any) -> Any:
        return getattr(getattr(self, "instance_class", None), name, None)

    find.__signature__ = parameters  # type: ignore[attr-defined]
    # On the base of all tuples, so that a field of the same name, in anyone's named tuple, is found first.
    overload_method(types.BaseTuple, name, strict=False, jit_options={"forceinline": True, **OPTIONS})(find)


def with_methods(cls: Class) -> Class:
    """Let kernels call the public methods of a named tuple class, and its subclasses' versions of them."""
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and not name.startswith("_"):
            parameters = inspect.signature(member).parameters.values()
            _register(name, inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return cls
