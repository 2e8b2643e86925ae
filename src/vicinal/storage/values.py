"""Python values as JSON and arrays. Every JSON object has a "type", and only the types named here can be made."""

import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import shortened
from vicinal.storage.recipes import RECIPES

_NARROW_TYPES = ("u1", "i1", "i2", "i4", "f4")


class UnknownTypeError(Exception):
    """The file names a type that has no recipe."""


def pack(value: Any, arrays: list[Array]) -> Any:
    """Return the value as JSON, and append its arrays."""
    name = "neighbors." * (type(value).__module__ == "vicinal.neighbors") + type(value).__name__
    if name in RECIPES and RECIPES[name].find(name) is type(value):
        return {"type": name, "state": {key: pack(each, arrays) for key, each in RECIPES[name].state(value).items()}}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | range):
        return [pack(each, arrays) for each in value]
    if isinstance(value, Set):  # Sorted, so that the bytes are repeatable.
        return pack(sorted(value, key=str), arrays)
    if isinstance(value, tuple):
        return {"type": "tuple", "items": pack(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": pack([list(pair) for pair in value.items()], arrays)}
    if hasattr(value, "__array__"):
        return _pack_array(np.asarray(value), arrays)
    raise TypeError(f"A model file holds data and no code, so it cannot hold {shortened(repr(value), 100)}.")


def unpack(node: Any, read_array: Callable[[int], Array]) -> Any:
    if isinstance(node, list):
        return [unpack(each, read_array) for each in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "float":
            return float(node["value"])
        case "tuple":
            return tuple(unpack(node["items"], read_array))
        case "dict":
            return dict(unpack(node["items"], read_array))
        case "objects":
            return np.fromiter(unpack(node["items"], read_array), object).reshape(node["shape"])
        case "array":
            array, dtype = read_array(node["number"]), np.dtype(node["dtype"]).newbyteorder("=")
            if dtype.itemsize > 8 * array.dtype.itemsize:
                raise ValueError("an array has the wrong type")
            return array.astype(dtype, order="C")
        case name if name in RECIPES:
            state = {key: unpack(each, read_array) for key, each in node["state"].items()}
            return RECIPES[name].restore(RECIPES[name].find(name), state)
    raise UnknownTypeError(shortened(node["type"]))


def _pack_array(array: Array, arrays: list[Array]) -> dict[str, Any]:
    if array.dtype.hasobject:
        return {"type": "objects", "shape": list(array.shape), "items": pack(array.ravel().tolist(), arrays)}
    narrow = _narrowed(array)
    # A column's values are more alike than a row's, so columns compress better.
    arrays.append(narrow.astype(narrow.dtype.newbyteorder("<"), order="F"))
    return {"type": "array", "number": len(arrays) - 1, "dtype": array.dtype.newbyteorder("<").str}


def _narrowed(array: Array) -> Array:
    """The array in the smallest type that holds every value exactly."""
    for dtype in map(np.dtype, _NARROW_TYPES if array.dtype.kind in "iuf" else ()):
        with np.errstate(all="ignore"):
            if dtype.itemsize < array.itemsize and all(
                (part.astype(dtype).astype(array.dtype) == part).all() for part in (array.flat[:1000], array)
            ):
                return array.astype(dtype)
    return array
