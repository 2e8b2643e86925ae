"""The memory that a shard keeps alive, by which files and Dask's workers budget theirs."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np


def owners(array: Any) -> Iterator[Any]:
    """The array, what it is a view of, and so on."""
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def allocated(value: Any) -> int:
    """The bytes of all arrays within one of our objects. A view counts as its whole base, and a map as nothing."""
    sizes, seen, waiting = dict[int, int](), set[int](), [value]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, np.ndarray):
            chain = list(owners(each))
            base = next(owner for owner in reversed(chain) if isinstance(owner, np.ndarray))
            sizes[id(base)] = 0 if isinstance(chain[-1], mmap.mmap) else base.nbytes
        elif isinstance(each, tuple | list):
            waiting += each
        elif isinstance(each, dict):
            waiting += each.values()
        elif type(each).__module__.startswith("vicinal."):
            waiting += getattr(each, "__dict__", {}).values()
    return sum(sizes.values())
