"""The two records that go down from an index: how its shards are built, and what a search asks of them."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vicinal._data import AnyRows
from vicinal._data.validation import refuse_masked
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.tables import Table
from vicinal._runtime.arrays import Array
from vicinal.metrics import METRICS, Metric, Traits, make_metric, traits_of
from vicinal.search.gpu.devices import CPU, check_name

Visitor = Callable[[Neighborhoods], object] | Table

_ALGORITHMS = {name: name for name in ("auto", "brute", "partial", "tree")} | {"kd_tree": "tree", "ball_tree": "tree"}


class Options(NamedTuple):
    """The arguments of `Index`."""

    metric: Any
    algorithm: str
    p: float
    metric_params: Mapping[str, Any]
    expected_k: int
    device: str = CPU

    @classmethod
    def checked(
        cls, metric: Any, algorithm: str, p: float, metric_params: Any, expected_k: int, device: str = CPU
    ) -> "Options":
        """With copies of the parameters. Those of a function may be anything, and only its arrays are copied."""
        if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
            raise ValueError(f"Unknown algorithm {algorithm!r}; choose one of {', '.join(_ALGORITHMS)}")
        check_name(device)
        parameters = dict(metric_params or {})
        for name, value in parameters.items():
            if value is not None and (traits_of(metric).name in METRICS or isinstance(value, np.ndarray)):
                refuse_masked(value, name)
                parameters[name] = np.copy(value)[()]
        return cls(metric, _ALGORITHMS[algorithm], p, parameters, whole_number(expected_k, "expected_k"), device)

    @property
    def traits(self) -> Traits:
        return traits_of(self.metric, self.p, self.metric_params)

    def metric_for(self, rows: AnyRows) -> Metric:
        return make_metric(self.metric, self.p, self.metric_params, rows)


class Request(NamedTuple):
    """For each query in `span`, the k nearest rows within its radius and their ties, or all of those if k is 0."""

    queries: Any  # anything that slices and takes as an array does
    span: slice
    k: int
    radii: Array | None  # for each of the queries
    counts: Array | None  # for each of the queries; if given, rows may be added to them instead of being listed
    n_jobs: int | None
    all_ties: bool = True  # if not, only the first k entries of a list are read
    are_own: bool = False  # the queries are the rows, so each must list itself at distance 0, whatever the metric says
    # A batch is the part that one thread answers. Its hints are what an engine has found out about each query.
    numbers: Array = np.empty(0, np.int64)
    hints: Array | None = None

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    def block(self, chosen: slice | Array) -> "Request":
        """A request for some of the queries alone, which it numbers from 0. Only a slice can add to the counts."""
        queries = self.queries[chosen]
        radii, counts = (None if each is None else each[chosen] for each in (self.radii, self.counts))
        return Request(queries, slice(0, len(queries)), self.k, radii, counts, self.n_jobs, self.all_ties)

    def batch(self, numbers: Array, hints: Array | None = None) -> "Request":
        return Request(*self[:-2], numbers, hints)

    def part(self, chosen: slice | Array) -> "Request":
        """Some of a batch."""
        return self.batch(self.numbers[chosen], None if self.hints is None else self.hints[chosen])

    def rows(self) -> Array:
        """A batch's queries."""
        return self.queries.take(self.numbers, 0)

    def radius(self) -> float | None:
        """The radius of all queries, unless each has its own."""
        if self.radii is None:
            return np.inf
        return None if self.radii.strides[0] and len(self.radii) > 1 else self.radii.item(0)

    def limits(self) -> Array:
        """A batch's radii, in an array of their own."""
        return np.full(len(self.numbers), np.inf) if self.radii is None else self.radii[self.numbers]


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def checked_radii(radius: Any, count: int, metric: Any = None) -> Array:
    if type(radius) is float and radius >= 0:  # the checks, and `broadcast_to`, would take longer than a small search
        return np.ndarray(count, np.float64, np.float64(radius), 0, 0)
    refuse_masked(radius, "radius")
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (count,)):
        raise ValueError(f"radius must be a number, or one for each of the {count} queries, not {radius!r}")
    if not (radii >= 0).all() and (np.isnan(radii).any() or not traits_of(metric).is_similarity):
        raise ValueError("radius must not be negative or NaN")
    return np.broadcast_to(radii.astype(np.float64), count)
