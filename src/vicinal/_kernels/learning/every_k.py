"""The held-out vote or mean for every k and weighting, from one list of neighbours.

The rule is that of `votes`. Each weighting gives place i the weight (ceiling[k] − discount[i]) × closeness, so two
running sums serve all k, and a list is read once however many k there are.

Every row is also judged with each of the other folds taken out of its list. A rule chosen from those votes has seen no
label of that fold, and can be scored on it fairly.

A table of losses is indexed by (WITHIN_FOLD or WITHOUT_FOLD, fold, part, class, weighting, k). All sums in it are
exact, so they do not depend on how threads share the queries.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.learning.votes import TIED, closeness_of, wins_tie
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

N_FOLDS = 4
WITHIN_FOLD, WITHOUT_FOLD = 0, 1
# The two parts of a table of mistakes.
MISSED, CLAIMED = 0, 1
SQUARED, ABSOLUTE, LOGARITHMIC = 0, 1, 2

# `amount` is the sum of the level's votes, and `own` that of those for the query's class, or of the numeric targets.
LEVEL = np.dtype(
    [(name, np.float64) for name in ("distance", "amount", "own")]
    + [(name, np.int64) for name in ("places", "votes", "classes")]
)
CANDIDATE = np.dtype([("label", np.int64), ("plain", np.float64), ("discount", np.float64), ("total", np.float64)])


class Truth(NamedTuple):
    """What is known of the rows. A numeric target has a single class."""

    labels: Array
    values: Array  # The numeric targets, or empty.
    groups: Array
    folds: Array
    class_weights: Array  # What a row of each class counts in the loss.
    priors: Array  # Numbers in proportion to the priors and then their sum, or empty.


class Counts(NamedTuple):
    """An index lists rows, or sets of duplicates. Each has an entry for each class in it, from offsets[its number].

    For priors and log-loss, the entries from offsets[-1] count all rows of each class, and then all rows.
    """

    offsets: Array
    labels: Array
    rows: Array  # (entries, N_FOLDS + 1): the rows outside each fold, then all rows.
    sums: Array  # Their numeric targets, or no lines.
    group_offsets: Array  # Where each group's part of the next three starts.
    group_entries: Array
    group_rows: Array
    group_sums: Array


class Rules(NamedTuple):
    """Every pair of a weighting and a k."""

    ks: Array  # Ascending.
    ceilings: Array  # (weightings, ks)
    discounts: Array  # (weightings, largest k + 1): the sum over the first i places.
    by_distance: Array


class Loss(NamedTuple):
    """A loss of the weighted mean. Under log-loss each weighting has a line of the table for each pseudocount."""

    kind: int
    pseudocounts: Array
    # Adding and taking away one of these rounds a loss to a multiple of a power of two, which sums exactly.
    coarse: float
    fine: float


class SweepScratch(NamedTuple):
    """Scratch space that starts as zeros."""

    absent: Array  # For each entry, its rows in the query's own group.
    absent_sums: Array
    slots: Array  # For each class, 1 + its position among the candidates.
    candidates: Array  # The query's own class, then the others as they appear.
    levels: Array  # After a LEVEL of zeros, one for each level, with running counts.
    votes: Array  # A VOTE for each place and each class, whose label is a position among the candidates.
    means: Array  # One for each k.


@inline
def _leave_out(group: int, counts: Counts, scratch: SweepScratch, is_out: bool) -> None:
    for at in range(counts.group_offsets[group], counts.group_offsets[group + 1]):
        scratch.absent[counts.group_entries[at]] = counts.group_rows[at] * is_out
        if counts.sums.size:
            scratch.absent_sums[counts.group_entries[at]] = counts.group_sums[at] * is_out


@inline
def _class_size(label: int, counts: Counts, column: int, scratch: SweepScratch) -> int:
    entry = counts.offsets[-1] + label
    return counts.rows[entry, column] - scratch.absent[entry]


@inline
def _gather(
    found: Neighborhoods, i: int, stop: int, truth: Truth, counts: Counts, column: int, k: int, scratch: SweepScratch
) -> tuple[int, int, bool]:
    """Turn list i into levels that fill k places, or as many as they can. Return their number, and where they end.

    Also return whether the query's class must win every vote: more of its votes come first than there are others.
    """
    absent, absent_sums, slots, candidates, levels, votes, _ = scratch
    at, label = found.offsets[i], truth.labels[found.queries[i]]
    slots[label], candidates[0].label = 1, label
    n_levels, n_places, n_votes, n_classes, head_start, against = 0, 0, 0, 1, 0.0, 0.0
    while at < stop and n_places < k:
        distance, first_vote, amount, own = found.distances[at], n_votes, 0.0, 0.0
        while at < stop and found.distances[at] == distance:
            neighbor = found.rows[at]
            at += 1
            for entry in range(counts.offsets[neighbor], counts.offsets[neighbor + 1]):
                count = counts.rows[entry, column] - absent[entry]
                if count == 0:
                    continue
                n_places += count
                if counts.sums.size:
                    amount, own = amount + count, own + (counts.sums[entry, column] - absent_sums[entry])
                    continue
                candidate = counts.labels[entry]
                if slots[candidate] == 0:
                    candidates[n_classes].label = candidate
                    n_classes += 1
                    slots[candidate] = n_classes
                vote = first_vote
                while vote < n_votes and votes[vote].label != slots[candidate] - 1:
                    vote += 1
                if vote == n_votes:
                    votes[vote].label, votes[vote].level, votes[vote].amount = slots[candidate] - 1, n_levels, 0.0
                    n_votes += 1
                votes[vote].amount += count
        for vote in range(first_vote, n_votes):
            if truth.priors.size:
                candidate = candidates[votes[vote].label].label
                votes[vote].amount *= truth.priors[candidate] / _class_size(candidate, counts, column, scratch)
            amount, own = amount + votes[vote].amount, own + votes[vote].amount * (votes[vote].label == 0)
        if n_places > levels[n_levels].places:
            n_levels += 1
            level = levels[n_levels]
            level.distance, level.amount, level.own = distance, amount, own
            level.places, level.votes, level.classes = n_places, n_votes, n_classes
            against += amount - own
            head_start += own * (n_classes == 1)
    for slot in range(n_classes):
        slots[candidates[slot].label] = 0
    return n_levels, at, head_start > 1.001 * against


@inline
def _share(levels: Array, at: int, k: int, rules: Rules, weighting: int, j: int) -> float:
    """The weight of each row of a level, among k places."""
    start, end, discounts = levels[at - 1].places, levels[at].places, rules.discounts[weighting]
    weight = rules.ceilings[weighting, j] * (min(k, end) - start) - (discounts[min(k, end)] - discounts[start])
    return weight * closeness_of(rules.by_distance[weighting], levels[at].distance, levels[1].distance) / (end - start)


@inline
def _winner(scratch: SweepScratch, last: int, by_distance: bool) -> int:
    """The candidate with the greatest total, when the vote reaches as far as level `last`."""
    candidates, levels, votes = scratch.candidates, scratch.levels, scratch.votes
    n_votes, best, winner = levels[1 if by_distance and levels[1].distance == 0 else last].votes, 0.0, -1
    for slot in range(levels[last].classes):
        best = max(best, candidates[slot].total)
    for slot in range(levels[last].classes):
        if candidates[slot].total >= best * TIED and (
            winner < 0 or wins_tie(votes, n_votes, slot, winner, candidates[slot].label < candidates[winner].label)
        ):
            winner = slot
    return winner


@inline
def _sweep_votes(scratch: SweepScratch, n_levels: int, rules: Rules, weighting: int, cost: float, table: Array) -> None:
    """Hold the vote for each k in turn, and add `cost` to the table if the query's own class loses."""
    candidates, levels, votes = scratch.candidates, scratch.levels, scratch.votes
    discounts, by_distance, nearest = rules.discounts[weighting], rules.by_distance[weighting], levels[1].distance
    for slot in range(levels[n_levels].classes):
        candidates[slot].plain = candidates[slot].discount = 0.0
    last, plain, discount = 1, 0.0, 0.0
    for j in range(rules.ks.size):
        k, ceiling = min(rules.ks[j], levels[n_levels].places), rules.ceilings[weighting, j]
        while levels[last].places < k:
            start, end = levels[last - 1].places, levels[last].places
            closeness = closeness_of(by_distance, levels[last].distance, nearest)
            each = (discounts[end] - discounts[start]) / (end - start)
            for vote in range(levels[last - 1].votes, levels[last].votes):
                candidates[votes[vote].label].plain += votes[vote].amount * closeness
                candidates[votes[vote].label].discount += votes[vote].amount * each
            plain, discount = plain + levels[last].amount * closeness, discount + levels[last].amount * each
            last += 1
        # Most votes are decided by a clear majority for the right class. No place weighs more than the ceiling.
        most = ceiling * (plain + levels[last].amount) - discount
        if ceiling * candidates[0].plain - candidates[0].discount > 0.501 * most:
            continue
        share = _share(levels, last, k, rules, weighting, j)
        for slot in range(levels[last].classes):
            candidates[slot].total = ceiling * candidates[slot].plain - candidates[slot].discount
        for vote in range(levels[last - 1].votes, levels[last].votes):
            candidates[votes[vote].label].total += votes[vote].amount * share
        winner = _winner(scratch, last, by_distance)
        if winner:
            table[MISSED, candidates[0].label, weighting, j] += cost
            table[CLAIMED, candidates[winner].label, weighting, j] += cost


@inline
def _sweep_means(scratch: SweepScratch, n_levels: int, rules: Rules, weighting: int) -> None:
    """Set `means` to the mean target for each k, or to the share of the vote that the query's own class has."""
    levels, discounts, by_distance = scratch.levels, rules.discounts[weighting], rules.by_distance[weighting]
    last, plain, discount, own_plain, own_discount = 1, 0.0, 0.0, 0.0, 0.0
    for j in range(rules.ks.size):
        k, ceiling = min(rules.ks[j], levels[n_levels].places), rules.ceilings[weighting, j]
        while levels[last].places < k:
            level, start = levels[last], levels[last - 1].places
            closeness = closeness_of(by_distance, level.distance, levels[1].distance)
            each = (discounts[level.places] - discounts[start]) / (level.places - start)
            plain, discount = plain + level.amount * closeness, discount + level.amount * each
            own_plain, own_discount = own_plain + level.own * closeness, own_discount + level.own * each
            last += 1
        share = _share(levels, last, k, rules, weighting, j)
        own = ceiling * own_plain - own_discount + levels[last].own * share
        scratch.means[j] = own / (ceiling * plain - discount + levels[last].amount * share)


@inline
def _base_rate(label: int, truth: Truth, counts: Counts, column: int, scratch: SweepScratch) -> float:
    """The prior of a class, or else its frequency with one more row of each class."""
    if truth.priors.size:
        return truth.priors[label] / truth.priors[-1]
    n_classes = truth.class_weights.size
    n_rows = _class_size(n_classes, counts, column, scratch)
    return (_class_size(label, counts, column, scratch) + 1) / (n_rows + n_classes)


@inline
def _add_exactly(table: Array, line: int, j: int, amount: float, loss: Loss) -> None:
    coarse = (amount + loss.coarse) - loss.coarse
    table[0, 0, line, j] += coarse
    table[1, 0, line, j] += ((amount - coarse) + loss.fine) - loss.fine


@kernel
def count_mistakes(
    found: Neighborhoods, truth: Truth, counts: Counts, rules: Rules, scratch: SweepScratch, table: Array
) -> None:
    """Add each wrong vote to the class that it MISSED and to the class that it CLAIMED."""
    for i in range(found.queries.size):
        query, stop = found.queries[i], found.offsets[i + 1]
        cost = truth.class_weights[truth.labels[query]]
        _leave_out(truth.groups[query], counts, scratch, True)
        for turn in range(N_FOLDS):
            fold, is_own = (truth.folds[query] + turn) % N_FOLDS, turn == 0
            column, part = N_FOLDS if is_own else fold, table[WITHIN_FOLD if is_own else WITHOUT_FOLD, fold]
            n_levels, end, must_win = _gather(found, i, stop, truth, counts, column, rules.ks[-1], scratch)
            if is_own:  # How far a list goes on past k places depends on how the index groups its rows.
                stop = end
            if n_levels and not must_win:
                for weighting in range(rules.by_distance.size):
                    _sweep_votes(scratch, n_levels, rules, weighting, cost, part)
        _leave_out(truth.groups[query], counts, scratch, False)


@kernel
def add_losses(
    found: Neighborhoods, truth: Truth, counts: Counts, rules: Rules, scratch: SweepScratch, table: Array, loss: Loss
) -> None:
    """Add each query's loss to the table's only class, in a coarse part and a fine one."""
    for i in range(found.queries.size):
        query, stop = found.queries[i], found.offsets[i + 1]
        label = truth.labels[query]
        _leave_out(truth.groups[query], counts, scratch, True)
        for turn in range(N_FOLDS):
            fold, is_own = (truth.folds[query] + turn) % N_FOLDS, turn == 0
            column, part = N_FOLDS if is_own else fold, table[WITHIN_FOLD if is_own else WITHOUT_FOLD, fold]
            n_levels, end, _ = _gather(found, i, stop, truth, counts, column, rules.ks[-1], scratch)
            if is_own:
                stop = end
            base_rate = _base_rate(label, truth, counts, column, scratch) if loss.kind == LOGARITHMIC else 0.0
            for weighting in range(rules.by_distance.size if n_levels else 0):
                _sweep_means(scratch, n_levels, rules, weighting)
                if loss.kind != LOGARITHMIC:
                    for j in range(rules.ks.size):
                        miss = abs(scratch.means[j] - truth.values[query])
                        _add_exactly(part, weighting, j, miss * miss if loss.kind == SQUARED else miss, loss)
                for at in range(loss.pseudocounts.size):
                    extra, line = loss.pseudocounts[at], weighting * loss.pseudocounts.size + at
                    for j in range(rules.ks.size):
                        chance = (rules.ks[j] * max(scratch.means[j], 0) + extra * base_rate) / (rules.ks[j] + extra)
                        _add_exactly(part, line, j, -math.log(chance) * truth.class_weights[label], loss)
        _leave_out(truth.groups[query], counts, scratch, False)


@kernel
def predict_held_out(
    found: Neighborhoods, truth: Truth, counts: Counts, rules: Rules, scratch: SweepScratch, out: Array, loss: Loss
) -> None:
    """For the only rule, write each query's mean target, or its probabilities, of which the winner's is largest."""
    candidates, levels, votes, k = scratch.candidates, scratch.levels, scratch.votes, rules.ks[0]
    for i in range(found.queries.size):
        query = found.queries[i]
        _leave_out(truth.groups[query], counts, scratch, True)
        n_levels = _gather(found, i, found.offsets[i + 1], truth, counts, N_FOLDS, k, scratch)[0]
        for slot in range(levels[n_levels].classes):
            candidates[slot].total = 0.0
        own, total = 0.0, 0.0
        for at in range(1, n_levels + 1):
            share = _share(levels, at, k, rules, 0, 0)
            own, total = own + levels[at].own * share, total + levels[at].amount * share
            for vote in range(levels[at - 1].votes, levels[at].votes):
                candidates[votes[vote].label].total += votes[vote].amount * share
        if counts.sums.size:
            out[query, 0] = own / total
        else:
            winner, best = _winner(scratch, n_levels, rules.by_distance[0]), 0.0
            for slot in range(levels[n_levels].classes):
                out[query, candidates[slot].label] = candidates[slot].total / total
                best = max(best, candidates[slot].total / total * (slot != winner))
            if best >= out[query, candidates[winner].label]:
                out[query, candidates[winner].label] = best * (1 + 2.0**-52)
        for extra in loss.pseudocounts:
            for label in range(out.shape[1]):
                base_rate = _base_rate(label, truth, counts, N_FOLDS, scratch)
                out[query, label] = (k * out[query, label] + extra * base_rate) / (k + extra)
        _leave_out(truth.groups[query], counts, scratch, False)
