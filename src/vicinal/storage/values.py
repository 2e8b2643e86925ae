"""Python values as JSON and arrays. Every JSON object has a "type", and only known types can be made."""

import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import shortened
from vicinal.storage import types

_NARROW_TYPES = ("u1", "i1", "i2", "i4", "f4")


class UnknownTypeError(Exception):
    """The file names a type that is not in the table."""


class Packer:
    """Turns values into JSON, and gathers their arrays and the earliest format version that can hold them."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.version = 1

    def pack(self, value: Any) -> Any:
        if name := types.name_of(value):
            state = {key: self.pack(each) for key, each in types.state_of(value, name).items()}
            self.version = max(self.version, getattr(value, "_format_version", 1))
            return {"type": name, "state": state}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return list(map(self.pack, value))
        if isinstance(value, Set):  # Sorted, so that the bytes are repeatable.
            return self.pack(sorted(value, key=str))
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self.pack(list(value))}
        if isinstance(value, Mapping):
            return {"type": "dict", "items": self.pack([list(pair) for pair in value.items()])}
        if hasattr(value, "__array__"):
            return self._pack_array(np.asarray(value))
        raise TypeError(f"A model file holds data and no code, so it cannot hold {shortened(repr(value), 100)}.")

    def _pack_array(self, array: Array) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"type": "objects", "shape": list(array.shape), "items": self.pack(array.ravel().tolist())}
        narrow = _narrowed(array)
        # A column's values are more alike than a row's, so columns compress better.
        self.arrays.append(narrow.astype(narrow.dtype.newbyteorder("<"), order="F"))
        return {"type": "array", "number": len(self.arrays) - 1, "dtype": array.dtype.newbyteorder("<").str}


def unpack(node: Any, read_array: Callable[[int], Array], settings: Mapping[str, Any]) -> Any:
    """`settings` replace keys of every state. A type passes over the keys that it does not know."""
    if isinstance(node, list):
        return [unpack(each, read_array, settings) for each in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "float":
            return float(node["value"])
        case "tuple":
            return tuple(unpack(node["items"], read_array, settings))
        case "dict":
            return dict(unpack(node["items"], read_array, settings))
        case "objects":
            return np.fromiter(unpack(node["items"], read_array, settings), object).reshape(node["shape"])
        case "array":
            array, dtype = read_array(node["number"]), np.dtype(node["dtype"]).newbyteorder("=")
            if dtype.itemsize > 8 * array.dtype.itemsize:
                raise ValueError("an array has the wrong type")
            return array.astype(dtype, order="C")
        case name if name in types.MODULE_OF:
            state = {key: unpack(each, read_array, settings) for key, each in node["state"].items()}
            return types.restore(name, {**state, **settings})
    raise UnknownTypeError(shortened(node["type"]))


def _narrowed(array: Array) -> Array:
    """The array in the smallest type that holds every value exactly."""
    for dtype in map(np.dtype, _NARROW_TYPES if array.dtype.kind in "iuf" else ()):
        with np.errstate(all="ignore"):
            if dtype.itemsize < array.itemsize and all(
                (part.astype(dtype).astype(array.dtype) == part).all() for part in (array.flat[:1000], array)
            ):
                return array.astype(dtype)
    return array
