"""The k-nearest-neighbour rule: turn lists of neighbours into a class or a mean.

A query has k places. A *level* is the rows at one distance, which share equally the places that they reach.
`share_places` finds the levels; `elect` and `sum_targets` count them.

Amounts come split into parts whose sums are exact (see `classify.ballots`). A level is summed before anything is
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
# Neighbours lie all over the training set, so their ballots are fetched this many positions early.
_AHEAD = 32


class Poll(NamedTuple):
    """The sorted lists of neighbours of some queries, and the levels in them."""

    queries: Integers
    offsets: Integers
    distances: Floats
    voters: Integers  # Rows, or groups of copies if `grouped`.
    level_ends: Integers  # Where a level starts, its end. Zero past the k-th place.
    shares: Floats  # Where a level starts, the part of a place that each of its rows has.
    left_out: Integers  # For leave-one-out, the voter in which each query finds itself; otherwise empty.
    grouped: bool
    by_distance: bool
    share_ties: bool  # If not, each row is a level of its own, and the lowest label wins a tied vote.


class Ballots(NamedTuple):
    """Row i's ballot is entry i. The entries of group g, one for each class in it, follow from offsets[g]."""

    labels: NDArray[np.int32]
    amounts: Floats  # (entries, parts), or one line that serves every entry.
    offsets: Integers
    factors: Floats  # What votes for each class are multiplied by; then, for each row, its class's factor without it.
    n_classes: int


class Targets(NamedTuple):
    """A line for each row, then for each group: its weight and then its weighted targets, each in several parts."""

    amounts: Floats
    part_offsets: Integers
    n_rows: int


# A vote is what one level gives one class.
VOTE = np.dtype([("label", np.int64), ("level", np.int64), ("amount", np.float64)])
STANDING = np.dtype([("total", np.float64), ("last_level", np.int64)])


class Tally(NamedTuple):
    """Scratch space that starts as zeros."""

    pending: Floats  # (classes, parts): the sums of the level at hand.
    standings: NDArray[np.void]  # A STANDING for each class.
    votes: NDArray[np.void]  # A VOTE for each place, one for a row left out, and one for each class.


@kernel
def share_places(poll: Poll, k: int, group_offsets: Integers, place_weights: Floats) -> None:
    """Fill in the levels. Each place weighs 1, unless `place_weights` has a line of k for each query."""
    for i in range(poll.queries.size):
        query, end, stop = poll.queries[i], poll.offsets[i], poll.offsets[i + 1]
        own = poll.left_out[query] if poll.left_out.size else -1
        place = 0
        while place < k and end < stop:
            start, n_rows, weight = end, 0, 0.0
            distance = item(poll.distances, start)
            while end == start or (poll.share_ties and end < stop and item(poll.distances, end) == distance):
                voter = item(poll.voters, end)
                n_rows += (group_offsets[voter + 1] - group_offsets[voter] if poll.grouped else 1) - (voter == own)
                end += 1
            next_place = place + n_rows
            while place < next_place and place < k:
                weight += place_weights[query, place] if place_weights.size else 1.0
                place += 1
            poll.level_ends[start] = end
            poll.shares[start] = weight / n_rows if n_rows else 0.0


@inline
def closeness_of(by_distance: bool, distance: float, nearest: float) -> float:
    """1 / distance, relative to the nearest row with a vote: it cannot overflow, and rows at 0 take everything."""
    return nearest / distance if by_distance and distance > nearest else 1.0


@inline
def lead_of(votes: NDArray[np.void], n_votes: int, label: int, rival: int) -> float:
    """How far a class is ahead of its rival at the nearest level where they differ."""
    lead, i = 0.0, 0
    while i < n_votes and (lead == 0 or votes[i].level == votes[i - 1].level):
        lead += votes[i].amount * ((votes[i].label == label) - (votes[i].label == rival))
        i += 1
    return lead


@kernel
def elect(poll: Poll, ballots: Ballots, tally: Tally, winners: Integers, totals: Floats) -> None:
    """Write each query's winning class, and add its votes for each class to `totals` unless that is empty."""
    pending, standings, votes = tally
    line_step = ballots.amounts.shape[0] > 1
    for i in range(poll.queries.size):
        query, start = poll.queries[i], poll.offsets[i]
        own, own_label = (poll.left_out[query], ballots.labels[query]) if poll.left_out.size else (-1, -1)
        n_votes, nearest, best = 0, np.inf, 0.0
        while start < poll.offsets[i + 1] and poll.level_ends[start]:
            end, distance, first_vote = poll.level_ends[start], poll.distances[start], n_votes
            if start + _AHEAD < poll.voters.size:
                prefetch(ballots.labels, poll.voters[start + _AHEAD])
            for part in range(pending.shape[1]):  # outermost, since a level may hold nearly all rows
                for position in range(start, end):
                    voter = item(poll.voters, position)
                    entry, stop = (
                        (ballots.offsets[voter], ballots.offsets[voter + 1]) if poll.grouped else (voter, voter + 1)
                    )
                    while entry < stop:
                        label = np.uint32(item(ballots.labels, entry))  # unsigned, which spares the test for -1
                        if standings[label].last_level != end:
                            standings[label].last_level = votes[n_votes].level = end
                            votes[n_votes].label = label
                            n_votes += 1
                        pending[label, part] += ballots.amounts[np.uint64(entry * line_step), part]
                        if voter == own and label == own_label:
                            pending[label, part] -= ballots.amounts[query * line_step, part]
                        entry += 1
            share = poll.shares[start] * closeness_of(poll.by_distance, distance, nearest)
            for vote in range(first_vote, n_votes):
                candidate, amount = votes[vote].label, 0.0
                for part in range(pending.shape[1]):
                    amount += pending[candidate, part]
                    pending[candidate, part] = 0.0
                has_own_factor = candidate == own_label and ballots.factors.size > ballots.n_classes
                amount *= ballots.factors[ballots.n_classes + query if has_own_factor else candidate] * share
                votes[vote].amount = amount
                total = standings[candidate].total = standings[candidate].total + amount
                if total > best:
                    best = total
                if amount > 0 and distance < nearest:
                    nearest = distance
            start = end
        winner = NO_WINNER
        for vote in range(n_votes):
            candidate = votes[vote].label
            total, standings[candidate].total = standings[candidate].total, 0.0
            if totals.size:
                totals[query, candidate] += total
            if total > 0 and total >= best * TIED:
                lead = lead_of(votes, n_votes, candidate, winner) if poll.share_ties else 0.0
                if winner == NO_WINNER or lead > 0 or (lead == 0 and candidate < winner):
                    winner = candidate
        winners[query] = winner


@kernel
def sum_targets(poll: Poll, targets: Targets, totals: Floats) -> None:
    """Add to each query's line of `totals` the weight of its neighbours, and then their weighted targets."""
    first_line = targets.n_rows if poll.grouped else 0
    for i in range(poll.queries.size):
        query, start = poll.queries[i], poll.offsets[i]
        own = poll.left_out[query] if poll.left_out.size else -1
        nearest = np.inf
        while start < poll.offsets[i + 1] and poll.level_ends[start]:
            end, distance = poll.level_ends[start], poll.distances[start]
            share = poll.shares[start] * closeness_of(poll.by_distance, distance, nearest)
            if start + _AHEAD < poll.voters.size:
                prefetch(targets.amounts, (first_line + poll.voters[start + _AHEAD]) * targets.amounts.shape[1])
            for column in range(totals.shape[1]):
                amount = 0.0
                for part in range(targets.part_offsets[column], targets.part_offsets[column + 1]):
                    exact = 0.0
                    for position in range(start, end):
                        exact += targets.amounts[first_line + poll.voters[position], part]
                        if poll.voters[position] == own:
                            exact -= targets.amounts[query, part]
                    amount += exact
                totals[query, column] += amount * share
            if totals[query, 0] > 0 and distance < nearest:
                nearest = distance
            start = end
