"""The held-out vote for every k and weighting, from one list of neighbours.

The rule is that of `votes`. Each weighting gives place i the weight (ceiling[k] − discount[i]) × closeness, so two
running sums for each class serve all k, and a list is read once however many k there are.

Every row is also judged with each of the other folds taken out of its list. A rule chosen from those votes has seen no
label of that fold, and can be scored on it fairly.
"""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.learning.votes import TIED, closeness_of, wins_tie
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

N_FOLDS = 4
WITHIN_FOLD, WITHOUT_FOLD = 0, 1
MISSED, CLAIMED = 0, 1

LEVEL = np.dtype([("distance", np.float64), ("places", np.int64), ("votes", np.int64), ("classes", np.int64)])
CONTENDER = np.dtype([("label", np.int64), ("plain", np.float64), ("discount", np.float64), ("total", np.float64)])


class Sample(NamedTuple):
    """For each row its class, the group that is left out with it, and its fold. A group lies in one fold."""

    labels: Array
    groups: Array
    folds: Array


class Electorate(NamedTuple):
    """A voter is a row or a set of copies. It has an entry for each class in it, from offsets[voter]."""

    offsets: Array
    labels: Array
    counts: Array  # (entries, N_FOLDS + 1): the rows outside each fold, then all rows.
    group_offsets: Array  # Where each group's part of the next two starts.
    group_entries: Array
    group_counts: Array


class Rules(NamedTuple):
    """Every pair of a weighting and a k."""

    ks: Array  # Ascending.
    ceilings: Array  # (weightings, ks)
    discounts: Array  # (weightings, largest k + 1): the sum over the first i places.
    by_distance: Array


class Desk(NamedTuple):
    """Scratch space that starts as zeros."""

    absent: Array  # For each entry, its rows in the query's own group.
    seats: Array  # For each class, 1 + its position among the contenders.
    contenders: Array  # The query's own class, then the others as they appear.
    levels: Array  # After a LEVEL of zeros, the running counts at the end of each level.
    votes: Array  # A VOTE for each place and each class, whose label is a position among the contenders.


@inline
def _gather(
    found: Neighborhoods, at: int, stop: int, electorate: Electorate, column: int, label: int, k: int, desk: Desk
) -> tuple[int, int]:
    """Turn entries into levels that fill k places, or as many as they can. Return their number, and where they end.

    The number is 0 if the query's class must win every vote, because more of its rows come first than there are others.
    """
    absent, seats, contenders, levels, votes = desk
    seats[label], contenders[0].label = 1, label
    n_levels, n_places, n_votes, n_classes, head_start, n_rivals = 0, 0, 0, 1, 0, 0
    while at < stop and n_places < k:
        distance, first_vote = found.distances[at], n_votes
        while at < stop and found.distances[at] == distance:
            voter = found.rows[at]
            at += 1
            for entry in range(electorate.offsets[voter], electorate.offsets[voter + 1]):
                count, candidate = electorate.counts[entry, column] - absent[entry], electorate.labels[entry]
                if count == 0:
                    continue
                if seats[candidate] == 0:
                    contenders[n_classes].label = candidate
                    n_classes += 1
                    seats[candidate] = n_classes
                vote = first_vote
                while vote < n_votes and votes[vote].label != seats[candidate] - 1:
                    vote += 1
                if vote == n_votes:
                    votes[vote].label, votes[vote].level, votes[vote].amount = seats[candidate] - 1, n_levels, 0.0
                    n_votes += 1
                votes[vote].amount += count
                n_places += count
                n_rivals += count * (candidate != label)
        if n_votes > first_vote:
            n_levels += 1
            level = levels[n_levels]
            level.distance, level.places, level.votes, level.classes = distance, n_places, n_votes, n_classes
            if n_rivals == 0:
                head_start = n_places
    for seat in range(n_classes):
        seats[contenders[seat].label] = 0
    return 0 if head_start > n_rivals else n_levels, at


@inline
def _winner(desk: Desk, last: int, ceiling: float, share: float, tie_votes: int) -> int:
    """The leading contender, when each row of the last level has the weight `share` and the others are summed."""
    _, _, contenders, levels, votes = desk
    for seat in range(levels[last].classes):
        contenders[seat].total = ceiling * contenders[seat].plain - contenders[seat].discount
    for vote in range(levels[last - 1].votes, levels[last].votes):
        contenders[votes[vote].label].total += votes[vote].amount * share
    best, winner = 0.0, -1
    for seat in range(levels[last].classes):
        best = max(best, contenders[seat].total)
    for seat in range(levels[last].classes):
        if contenders[seat].total >= best * TIED and (
            winner < 0 or wins_tie(votes, tie_votes, seat, winner, contenders[seat].label < contenders[winner].label)
        ):
            winner = seat
    return winner


@inline
def _sweep(desk: Desk, n_levels: int, rules: Rules, weighting: int, mistakes: Array) -> None:
    """Hold the vote for each k in turn, and count it in `mistakes` if the query's own class loses."""
    _, _, contenders, levels, votes = desk
    discounts, by_distance, nearest = rules.discounts[weighting], rules.by_distance[weighting], levels[1].distance
    for seat in range(levels[n_levels].classes):
        contenders[seat].plain = contenders[seat].discount = 0.0
    last, plain, discount = 1, 0.0, 0.0
    for j in range(rules.ks.size):
        k, ceiling = min(rules.ks[j], levels[n_levels].places), rules.ceilings[weighting, j]
        while levels[last].places < k:
            start, end = levels[last - 1].places, levels[last].places
            closeness = closeness_of(by_distance, levels[last].distance, nearest)
            each = (discounts[end] - discounts[start]) / (end - start)
            for vote in range(levels[last - 1].votes, levels[last].votes):
                contenders[votes[vote].label].plain += votes[vote].amount * closeness
                contenders[votes[vote].label].discount += votes[vote].amount * each
            plain, discount, last = plain + (end - start) * closeness, discounts[end], last + 1
        start = levels[last - 1].places
        weight = ceiling * (k - start) - (discounts[k] - discounts[start])
        # Most votes are decided by a clear majority for the right class.
        if ceiling * contenders[0].plain - contenders[0].discount > 0.501 * (ceiling * plain - discount + weight):
            continue
        share = weight * closeness_of(by_distance, levels[last].distance, nearest) / (levels[last].places - start)
        winner = _winner(desk, last, ceiling, share, levels[1 if by_distance and nearest == 0 else last].votes)
        if winner:
            mistakes[MISSED, contenders[0].label, weighting, j] += 1
            mistakes[CLAIMED, contenders[winner].label, weighting, j] += 1


@kernel
def count_mistakes(
    found: Neighborhoods, sample: Sample, electorate: Electorate, rules: Rules, desk: Desk, mistakes: Array
) -> None:
    """Add to `mistakes`, indexed by (WITHIN_FOLD or WITHOUT_FOLD, fold, MISSED or CLAIMED, class, weighting, k)."""
    for i in range(found.queries.size):
        query = found.queries[i]
        label, group = sample.labels[query], sample.groups[query]
        for at in range(electorate.group_offsets[group], electorate.group_offsets[group + 1]):
            desk.absent[electorate.group_entries[at]] = electorate.group_counts[at]
        start, stop = found.offsets[i], found.offsets[i + 1]
        for turn in range(N_FOLDS):
            fold, is_own = (sample.folds[query] + turn) % N_FOLDS, turn == 0
            column = N_FOLDS if is_own else fold
            n_levels, end = _gather(found, start, stop, electorate, column, label, rules.ks[-1], desk)
            if is_own:  # How far a list goes on past k places depends on how the index groups its rows.
                stop = end
            if n_levels:
                for weighting in range(rules.by_distance.size):
                    _sweep(desk, n_levels, rules, weighting, mistakes[WITHIN_FOLD if is_own else WITHOUT_FOLD, fold])
        for at in range(electorate.group_offsets[group], electorate.group_offsets[group + 1]):
            desk.absent[electorate.group_entries[at]] = 0
