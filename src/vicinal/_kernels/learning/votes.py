"""The k-nearest-neighbour rule: turn lists of neighbours into a class or a mean.

A query has k places. A *level* is the rows at one distance, which share equally the places that they reach.
`share_places` finds the levels; `weighted_mode` and `sum_targets` count them.

Amounts come split into parts whose sums are exact (see `classify.targets`). A level is summed before anything is
multiplied or rounded, so neither the order of its rows nor their grouping can change one bit of the result.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vicinal._kernels.simd import item, prefetch
from vicinal._runtime.compiling import inline, kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

NO_WINNER = -1
# Votes this close are tied: they may differ only by the rounding of shares, weights and priors.
TIED = 1 - 2.0**-44
# Neighbours lie all over the training set, so their labels are fetched this many positions early.
_AHEAD = 32


class NeighborBatch(NamedTuple):
    """The sorted lists of neighbours of some queries, and the levels in them."""

    queries: Integers
    offsets: Integers
    distances: Floats
    neighbors: Integers  # Rows, or groups of duplicates if `grouped`.
    level_ends: Integers  # Where a level starts, its end. Zero past the k-th place.
    shares: Floats  # Where a level starts, the part of a place that each of its rows has.
    left_out: Integers  # For leave-one-out, the row or group in which each query finds itself; otherwise empty.
    grouped: bool
    by_distance: bool
    share_ties: bool  # If not, each row is a level of its own, and the lowest label wins a tied vote.


class ClassVotes(NamedTuple):
    """Row i's vote is entry i. The entries of group g, one for each class in it, follow from offsets[g]."""

    labels: NDArray[np.int32]
    amounts: Floats  # (entries, parts), or one line that serves every entry.
    offsets: Integers
    factors: Floats  # What votes for each class are multiplied by; then, for each row, its class's factor without it.
    n_classes: int


class Summands(NamedTuple):
    """A line for each row, then for each group: its weight and then its weighted targets, each in several parts."""

    amounts: Floats
    part_offsets: Integers
    n_rows: int


# A vote is what one level gives one class.
VOTE = np.dtype([("label", np.int64), ("level", np.int64), ("amount", np.float64)])
CLASS_TOTAL = np.dtype([("total", np.float64), ("last_level", np.int64)])


class VoteScratch(NamedTuple):
    """Scratch space that starts as zeros."""

    pending: Floats  # (classes, parts): the sums of the level at hand.
    class_totals: NDArray[np.void]  # A CLASS_TOTAL for each class.
    votes: NDArray[np.void]  # A VOTE for each place, one for a row left out, and one for each class.


@kernel
def share_places(batch: NeighborBatch, k: int, group_offsets: Integers, place_weights: Floats) -> None:
    """Fill in the levels. Each place weighs 1, unless `place_weights` has a line of k for each query."""
    for i in range(batch.queries.size):
        query, end, stop = batch.queries[i], batch.offsets[i], batch.offsets[i + 1]
        own = batch.left_out[query] if batch.left_out.size else -1
        place = 0
        while place < k and end < stop:
            start, n_rows, weight = end, 0, 0.0
            distance = item(batch.distances, start)
            while end == start or (batch.share_ties and end < stop and item(batch.distances, end) == distance):
                neighbor = item(batch.neighbors, end)
                n_rows += (group_offsets[neighbor + 1] - group_offsets[neighbor] if batch.grouped else 1) - (
                    neighbor == own
                )
                end += 1
            next_place = place + n_rows
            while place < next_place and place < k:
                weight += place_weights[query, place] if place_weights.size else 1.0
                place += 1
            batch.level_ends[start] = end
            batch.shares[start] = weight / n_rows if n_rows else 0.0


@inline
def closeness_of(by_distance: bool, distance: float, nearest: float) -> float:
    """1 / distance, relative to the nearest row with a vote: it cannot overflow, and rows at 0 take everything."""
    return nearest / distance if by_distance and distance > nearest else 1.0


@inline
def wins_tie(votes: NDArray[np.void], n_votes: int, label: int, rival: int, is_lower: bool) -> bool:
    """The rule for a tied vote: the class that leads at the nearest level where the two differ, or else the lower."""
    lead, i = 0.0, 0
    while i < n_votes and (lead == 0 or votes[i].level == votes[i - 1].level):
        lead += votes[i].amount * ((votes[i].label == label) - (votes[i].label == rival))
        i += 1
    return lead > 0 or (lead == 0 and is_lower)


@kernel
def weighted_mode(
    batch: NeighborBatch, entries: ClassVotes, scratch: VoteScratch, winners: Integers, totals: Floats
) -> None:
    """Write each query's winning class, and add its votes for each class to `totals` unless that is empty."""
    pending, class_totals, votes = scratch
    line_step = entries.amounts.shape[0] > 1
    for i in range(batch.queries.size):
        query, start = batch.queries[i], batch.offsets[i]
        own, own_label = (batch.left_out[query], entries.labels[query]) if batch.left_out.size else (-1, -1)
        n_votes, nearest, best = 0, np.inf, 0.0
        while start < batch.offsets[i + 1] and batch.level_ends[start]:
            end, distance, first_vote = batch.level_ends[start], batch.distances[start], n_votes
            if start + _AHEAD < batch.neighbors.size:
                prefetch(entries.labels, batch.neighbors[start + _AHEAD])
            for part in range(pending.shape[1]):  # outermost, since a level may hold nearly all rows
                for position in range(start, end):
                    neighbor = item(batch.neighbors, position)
                    entry, stop = (
                        (entries.offsets[neighbor], entries.offsets[neighbor + 1])
                        if batch.grouped
                        else (neighbor, neighbor + 1)
                    )
                    while entry < stop:
                        label = np.uint32(item(entries.labels, entry))  # unsigned, which spares the test for -1
                        if class_totals[label].last_level != end:
                            class_totals[label].last_level = votes[n_votes].level = end
                            votes[n_votes].label = label
                            n_votes += 1
                        pending[label, part] += entries.amounts[np.uint64(entry * line_step), part]
                        if neighbor == own and label == own_label:
                            pending[label, part] -= entries.amounts[query * line_step, part]
                        entry += 1
            share = batch.shares[start] * closeness_of(batch.by_distance, distance, nearest)
            for vote in range(first_vote, n_votes):
                candidate, amount = votes[vote].label, 0.0
                for part in range(pending.shape[1]):
                    amount += pending[candidate, part]
                    pending[candidate, part] = 0.0
                has_own_factor = candidate == own_label and entries.factors.size > entries.n_classes
                amount *= entries.factors[entries.n_classes + query if has_own_factor else candidate] * share
                votes[vote].amount = amount
                total = class_totals[candidate].total = class_totals[candidate].total + amount
                if total > best:
                    best = total
                if amount > 0 and distance < nearest:
                    nearest = distance
            start = end
        winner = NO_WINNER
        for vote in range(n_votes):
            candidate = votes[vote].label
            total, class_totals[candidate].total = class_totals[candidate].total, 0.0
            if totals.size:
                totals[query, candidate] += total
            if total == 0 or total < best * TIED:
                continue
            if winner == NO_WINNER or wins_tie(
                votes, n_votes * batch.share_ties, candidate, winner, candidate < winner
            ):
                winner = candidate
        winners[query] = winner


@kernel
def sum_targets(batch: NeighborBatch, targets: Summands, totals: Floats) -> None:
    """Add to each query's line of `totals` the weight of its neighbours, and then their weighted targets."""
    first_line = targets.n_rows if batch.grouped else 0
    for i in range(batch.queries.size):
        query, start = batch.queries[i], batch.offsets[i]
        own = batch.left_out[query] if batch.left_out.size else -1
        nearest = np.inf
        while start < batch.offsets[i + 1] and batch.level_ends[start]:
            end, distance = batch.level_ends[start], batch.distances[start]
            share = batch.shares[start] * closeness_of(batch.by_distance, distance, nearest)
            if start + _AHEAD < batch.neighbors.size:
                prefetch(targets.amounts, (first_line + batch.neighbors[start + _AHEAD]) * targets.amounts.shape[1])
            for column in range(totals.shape[1]):
                amount = 0.0
                for part in range(targets.part_offsets[column], targets.part_offsets[column + 1]):
                    exact = 0.0
                    for position in range(start, end):
                        exact += targets.amounts[first_line + batch.neighbors[position], part]
                        if batch.neighbors[position] == own:
                            exact -= targets.amounts[query, part]
                    amount += exact
                totals[query, column] += amount * share
            if totals[query, 0] > 0 and distance < nearest:
                nearest = distance
            start = end


@kernel
def split_alike(values: Floats, part_offsets: Integers, units: Floats, bounds: Floats, out: Floats) -> bool:
    """Split each column into multiples of its parts' units. Fail if a part reaches its bound, or something is left."""
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            rest = values[row, column]
            for part in range(part_offsets[column], part_offsets[column + 1]):
                if rest != 0 and abs(rest) >= bounds[part]:
                    return False
                out[row, part] = np.trunc(rest / units[part]) * units[part]
                rest -= out[row, part]
            if rest != 0:
                return False
    return True
