"""The interface that the stopwatch sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Search = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Contender:
    """A library in one setting, bound to one problem.

    `fit(X)` returns a search, which returns the library's own kind of answer. Outside the timing, `found` turns that
    into each query's rows, or its count. Contenders of one `family` run the same algorithm and differ only in `tuning`.
    """

    family: str
    tuning: str
    fit: Callable[[np.ndarray], Search]
    found: Callable[[Any], Any] = lambda answer: answer

    @property
    def name(self) -> str:
        return f"{self.family}, {self.tuning}" if self.tuning else self.family


def split(flat: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """Each query's part of a flat answer."""
    return np.split(flat, offsets[1:-1].astype(np.intp))
