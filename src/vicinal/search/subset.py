"""Search among some of the rows. Each shard takes the cheapest of three ways, which all give the same lists.

Where most rows are chosen it searches deeper and sifts, as for removed rows. Where few are, it measures each of them,
or for many queries lays them out for this call alone.
"""

import functools
from typing import Any

import numpy as np

from vicinal._kernels.search.changes import SPARE_PLACES, list_chosen
from vicinal._runtime.arrays import Array, frozen
from vicinal.search.bands import laid_out
from vicinal.search.changes import checked_numbers
from vicinal.search.gpu.engine import suits_a_card
from vicinal.search.out_of_core import OutOfCore, build_shard
from vicinal.search.request import Options, Request
from vicinal.search.segment import ENTRY, SHARD, Merged, Segment, build_cost, depth_for
from vicinal.search.shard import Indexed, Shard, Unindexed

# Up to so many queries do not repay planning a layout.
_BRUTE_QUERIES = 128
# The share of the rows that a radius is taken to hold.
_RADIUS_SHARE = 1 / 64
# Roughly how many times quicker a card passes over rows than all cores do.
_CARD_GAIN = 200


class Choice:
    """Some of `size` places, given as a mask or in ascending order. The other form is made only if it is needed."""

    def __init__(self, given: Array, size: int) -> None:
        self._given, self.size = given, size
        self.count = int(np.count_nonzero(given)) if given.dtype == bool else len(given)

    @classmethod
    def checked(cls, where: Any, size: int) -> "Choice":
        if type(where) is np.ndarray and where.dtype == bool and where.shape == (size,):
            return cls(where, size)
        is_masked = np.ma.is_masked(where)
        given = np.asarray(list(where) if isinstance(where, set | frozenset) else where)
        if given.ndim != 1 or (given.dtype.kind not in "biu" and given.size) or is_masked:
            raise ValueError(
                f"where must be a 1-D mask or row numbers, none missing, not {given.dtype} of shape {given.shape}"
            )
        if given.dtype == bool:
            if len(given) != size:
                raise ValueError(f"where is a mask of {len(given)}, but needs an entry for each of {size} row numbers")
            return cls(given, size)
        if len(given) == size > 2 and given.max() <= 1:
            raise ValueError("where holds a 0 or 1 for each row, which would be row numbers. Pass where.astype(bool)")
        return cls(checked_numbers(given, size), size)

    def places(self) -> Array:
        if self._given.dtype != bool:
            return self._given
        # `nonzero` takes ten times as long. There is room for all, since the user's mask could change meanwhile.
        places = np.empty(self.size + SPARE_PLACES, np.int64)
        return places[: list_chosen(frozen(np.ascontiguousarray(self._given).view(np.uint8)), places)]

    def mask(self) -> Array:
        if self._given.dtype == bool:
            return np.require(self._given, requirements=["C", "W"])  # any other layout would compile again
        mask = np.zeros(self.size, bool)
        mask[self._given] = True
        return mask


def restricted(shard: Shard, choice: Choice, request: Request, options: Options) -> Shard:
    """The chosen rows of a shard, for this request. Its lists hold the same numbers as the shard's, and no groups."""
    if choice.count and type(shard) is OutOfCore:
        mask = choice.mask()
        return shard.through(lambda span: functools.partial(_restricted_part, mask[span], options), choice.count)
    if not isinstance(shard, (Segment, Merged)):
        subset = _planned(shard, range(shard.n_rows), choice, request, options)
        return subset if subset.remains is None else Merged([subset])
    mask, segments = choice.mask(), shard.segments if isinstance(shard, Merged) else [shard]
    subsets = [_planned(each.shard, each.numbers, _within(each, mask), request, options) for each in segments]
    return Merged([each for each in subsets if each.n_rows] or subsets[:1])


def rebuilt(shard: Shard, choice: Choice, options: Options, n_jobs: int | None) -> Segment:
    """The chosen rows as a fresh index would hold them: for a search of its own rows, or a metric that follows them."""
    whole = shard if isinstance(shard, Segment) else Segment(shard, range(shard.n_rows), options)
    places = (_within(whole, choice.mask()) if whole is shard else choice).places()
    if not len(places):
        return _nothing(whole.shard, options)
    if isinstance(whole.shard, OutOfCore):
        whole.shard.store.check_source()
    return Segment(build_shard(whole.shard.own_rows()[places], options, n_jobs), whole.numbered(places), options)


def _restricted_part(mask: Array, options: Options, shard: Shard, request: Request) -> Shard:
    return restricted(shard, Choice(mask, len(mask)), request, options)


def _within(segment: Segment, mask: Array) -> Choice:
    numbers = segment.numbers
    chosen = mask[numbers.start : numbers.stop] if isinstance(numbers, range) else mask[numbers]
    return Choice(chosen if segment.remains is None else chosen & segment.remains, len(chosen))


def _nothing(shard: Shard, options: Options) -> Segment:
    return Segment(Unindexed(shard.metric, np.empty((0, shard.metric.width)), options), range(0), options)


def _planned(shard: Shard, numbers: Array | range, choice: Choice, request: Request, options: Options) -> Segment:
    if choice.count == choice.size:
        return Segment(shard, numbers, options)
    if not choice.count:
        return _nothing(shard, options)
    if type(shard) is OutOfCore:
        return Segment(restricted(shard, choice, request, options), numbers, options)
    depth = depth_for(request.k, choice.count, choice.size) if request.k else int(_RADIUS_SHARE * choice.size)
    return _apart(shard, numbers, choice, request, depth, options) or _Sifted(shard, numbers, options, choice.mask())


def _apart(
    shard: Shard, numbers: Array | range, choice: Choice, request: Request, depth: int, options: Options
) -> Segment | None:
    """The chosen rows by themselves, unless it is cheaper to search all rows to this depth. Costs are nanoseconds."""
    metric, count, size = shard.metric, choice.count, request.size
    per_row = 0 if shard.algorithm == "tree" else metric.width * (0.01 * size + 0.06)  # a lone query waits for memory
    per_row /= _CARD_GAIN if suits_a_card(options, metric.width) else 1
    sifting = SHARD + choice.size * per_row + 4 * ENTRY * size * depth
    building, measuring = build_cost(count, metric) + count * per_row, size * count * (5 + 0.2 * metric.cost)
    if type(request.queries) is not np.ndarray:  # the shard goes to them
        measuring = np.inf
    if sifting < min(building, measuring) and not isinstance(shard, Unindexed):
        return None
    places = choice.places()
    if measuring < building and isinstance(shard, Indexed):
        part: Shard = shard.among(places)
    elif measuring < building:
        part = Unindexed(metric, shard.own_rows()[places], options)
    else:
        if options.algorithm == "auto" and size <= _BRUTE_QUERIES:
            options = options._replace(algorithm="brute")
        rows = shard.own_rows()[places]
        part = laid_out(metric.for_rows(rows), rows, options, request.n_jobs, True, 0)
    if isinstance(numbers, range):
        return Segment(part, places + numbers.start if numbers.start else places, options)
    return Segment(part, numbers[places], options)


class _Sifted(Segment):
    """The chosen rows may all lie far from a query, so each deeper search is weighed against the other ways."""

    remains: Array

    def _instead(self, request: Request) -> Segment | None:
        choice = Choice(self.remains, len(self.remains))
        # A search that has fallen short once is likely to again.
        return _apart(self.shard, self.numbers, choice, request, 16 * request.k, self.options)
