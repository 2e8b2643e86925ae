"""Known limits on the columns. A window's mass beyond a limit is reflected back, as often as it takes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicinal._data import AnyRows, rows_of
from vicinal._runtime.arrays import Array

_MOST_IMAGES = 20_000
# All the images that are left out of a sum together stay below this share of it.
_NEGLIGIBLE = 2e-9


@dataclass(frozen=True)
class Box:
    low: Array
    high: Array

    @classmethod
    def of(cls, limits: Any, dimension: int, name: str = "bounds") -> "Box":
        """From None, one (low, high) for all columns, or one for each. None in place of any part means no limit."""
        if limits is None:
            return _unlimited(dimension)
        try:
            pairs: list[Any] = list(limits)
            if len(pairs) == 2 and all(np.ndim(each) == 0 for each in pairs):
                pairs = [pairs]
            pairs = [(None, None) if pair is None else pair for pair in pairs]
            ends = [(-np.inf if low is None else low, np.inf if high is None else high) for low, high in pairs]
            low, high = np.broadcast_to(np.array(ends, np.float64), (dimension, 2)).T
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be (low, high), or such a pair for each of {dimension} columns") from error
        if not (low < high).all():
            raise ValueError(f"{name} must have each low below its high, unlike in column {np.argmin(low < high)}")
        return cls(low, high)

    @functools.cached_property
    def limited_columns(self) -> Array:
        return np.flatnonzero(np.isfinite(self.low) | np.isfinite(self.high))

    def holds(self, rows: Array) -> Array:
        return np.all((rows >= self.low) & (rows <= self.high), axis=1)

    def check_holds(self, rows: AnyRows) -> None:
        ends = rows_of(rows).extremes() if len(self.limited_columns) else np.empty(0)
        for column in self.limited_columns:
            for value in ends[:, column]:
                if not self.low[column] <= value <= self.high[column]:
                    raise ValueError(f"X has the value {value:g} in column {column}, which is outside its bounds")

    def count_images(self, reaches: Array) -> int:
        """About how many mirror images lie within reach of the box. Too many are refused."""
        lengths, columns = self.high - self.low, self.limited_columns
        count = math.prod(
            2.0 if math.isinf(lengths[at]) else 1 + 2 * np.ceil(reaches[at] / lengths[at]) for at in columns
        )
        if count > _MOST_IMAGES:
            raise ValueError(
                f"These bounds reflect each window {count:.3g} times, and the limit is {_MOST_IMAGES:,}: "
                "bound fewer columns, or use a bandwidth that is small beside the distance between the bounds"
            )
        return int(count)

    def image(self, values: Any, column: int, turn: int) -> Any:
        """Values after `turn` reflections upward, or downward if it is negative. With no wall they are infinite."""
        if turn == 0:
            return values
        low, high = self.low[column], self.high[column]
        wall = high if turn > 0 else low
        shift = math.copysign(high - low, turn) * (abs(turn) - abs(turn) % 2) if abs(turn) > 1 else 0.0
        return (wall + (wall - values) if turn % 2 else values) + shift

    def fold(self, rows: Array) -> Array:
        """Reflect rows into the box, in place."""
        for column in self.limited_columns:
            low, high, values = self.low[column], self.high[column], rows[:, column]
            if math.isfinite(high - low):
                values = low + (values - low) % (2 * (high - low))
            values = np.where(values > high, high - (values - high), values)
            rows[:, column] = np.where(values < low, low + (low - values), values).clip(low, high)
        return rows

    def sum_over_images(
        self, log_sums: Callable[[Array, Array | float], Array], queries: Array, images: int, log_atol: float
    ) -> Array:
        """Add up `log_sums(rows, log_atol)` over the queries' mirror images. Queries outside the box get -inf.

        Each further turn along a column takes an image farther from every row, so a negligible image ends its line.
        """
        columns, totals, share = self.limited_columns, np.full(len(queries), -np.inf), -math.log(2 * images)
        inside = np.flatnonzero(self.holds(queries))
        pending = [(inside, np.zeros(len(columns), int), 0)]
        while pending:
            numbers, turns, first = pending.pop()
            rows = queries[numbers]
            for column, turn in zip(columns, turns.tolist(), strict=True):
                rows[:, column] = self.image(rows[:, column], column, turn)
            if not len(rows) or not np.isfinite(rows[0]).all():
                continue
            least = totals[numbers] + math.log(_NEGLIGIBLE) + share
            found = log_sums(rows, np.maximum(least, log_atol + share))
            totals[numbers], numbers = np.logaddexp(totals[numbers], found), numbers[found > least]
            for at in range(first, len(columns)):
                for step in (np.sign(turns[at]),) if turns[at] else (-1, 1):
                    pending.append((numbers, turns + step * (np.arange(len(columns)) == at), at))
        return totals


@functools.lru_cache(maxsize=16)
def _unlimited(dimension: int) -> Box:
    return Box.of((None, None), dimension)
