"""A kernel density of rows that are not in memory, as the mixture of its shards' densities."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._runtime.arrays import Array


class _Question(NamedTuple):
    """If each shard's density is within the tolerances, so is their mean."""

    rtol: float
    atol: float
    log_share: float

    def __call__(self, model: Any, queries: Array, so_far: Array | None, n_jobs: int | None) -> Array:
        model.n_jobs = n_jobs
        return model._evaluate(queries, self.rtol, self.atol) + self.log_share


class FarWindows:
    def __init__(self, model: Any, rows: Rows, weights: Array | None) -> None:
        """`model` is a `KernelDensity` that has chosen its window."""
        pattern = type(model)()
        vars(pattern).update({name: vars(model)[name] for name in ("_geometry", "_width", "_kernel", "_box")})
        self._holding = rows.shards(functools.partial(_builder, pattern, weights))
        spans = self._holding.spans
        self._totals = [span.stop - span.start if weights is None else float(weights[span].sum()) for span in spans]
        self._holding.each(type, 1)  # what fails should fail in the fit

    def log_density(self, queries: AnyRows, rtol: float, atol: float, n_jobs: int | None) -> Array:
        log_shares = np.log(self._totals) - math.log(sum(self._totals))

        def pose(at: int, block: slice) -> _Question:
            return _Question(rtol, atol, log_shares[at])

        return np.concatenate([logs for _, logs in self._holding.ask(queries, 1, pose, _add, n_jobs)])


def _builder(pattern: Any, weights: Array | None, span: slice) -> Any:
    return functools.partial(_build, pattern, None if weights is None else weights[span])


def _build(pattern: Any, weights: Array | None, rows: Array, lasting: bool) -> Any:
    model = copy.copy(pattern)
    model._rows, model._weights = rows, weights
    model._place_windows(None)
    return model


def _add(logs: Sequence[Array]) -> Array:
    return np.logaddexp.reduce(logs)
