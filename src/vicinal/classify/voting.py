"""The k-nearest-neighbour rule: search an index, and count the votes of each chunk of queries as it is found."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vicinal._kernels.learning import votes
from vicinal._kernels.learning.votes import Ballots, Floats, Integers, Poll, Tally, Targets
from vicinal._runtime.arrays import frozen, spans
from vicinal.classify.counting import count_by_class
from vicinal.classify.weighing import weigh_lists, weigh_places, without_own_rows
from vicinal.search import Index, Neighborhoods

Weights = str | Callable[[Floats], ArrayLike] | None
Queries = NDArray[Any] | None  # None asks for every training row, each left out of its own vote.

# The k of a vote in which every row within a radius has a place.
EVERY_PLACE = 1 << 62

_NEIGHBORS_PER_BATCH = 1 << 20
_NO_INTEGERS = np.empty(0, np.int64)
_NO_TABLE = np.empty((0, 0))


class Rule(NamedTuple):
    """How neighbours vote. Under a radius, a query with no vote is no error: it gets NO_WINNER, zeros or NaN."""

    k: int
    weights: Weights
    share_ties: bool
    radius: float | None = None

    @property
    def least_voters(self) -> int:
        return self.k if self.radius is None else 1


def classify(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots]) -> Integers:
    """Return the winning class of each query, with a line for each output."""
    return _elect(index, Q, rule, outputs, [_NO_TABLE] * len(outputs))


def estimate_posteriors(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots]) -> list[Floats]:
    """Return for each output the classes' shares of each query's vote. The first largest share is the winner's."""
    posteriors = [np.zeros((_count_queries(index, Q), ballots.n_classes)) for ballots in outputs]
    for shares, winners in zip(posteriors, _elect(index, Q, rule, outputs, posteriors), strict=True):
        has_winner = winners != votes.NO_WINNER
        shares /= shares.sum(axis=1, keepdims=True) + ~has_winner[:, None]
        leaders = shares.argmax(axis=1)
        (tied,) = ((leaders != winners) & has_winner).nonzero()
        if len(tied):
            shares[tied, winners[tied]] = np.nextafter(shares[tied, leaders[tied]], 1)
    return posteriors


def regress(index: Index, Q: Queries, rule: Rule, targets: Targets) -> Floats:
    """Return the weighted mean of the targets of each query's neighbours, with a column for each output."""
    totals = np.zeros((_count_queries(index, Q), len(targets.part_offsets) - 1))
    targets = Targets(frozen(targets.amounts), frozen(targets.part_offsets), targets.n_rows)
    is_plain_mean = rule.radius is not None and rule.weights in (None, "uniform")
    _hold_polls(index, Q, rule, lambda poll: votes.sum_targets(poll, targets, totals), as_one_level=is_plain_mean)
    _check_turnout(rule, totals[:, 0] > 0)
    return totals[:, 1:] / np.where(totals[:, :1] > 0, totals[:, :1], np.nan)


def _elect(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots], totals: list[Floats]) -> Integers:
    if rule.radius is not None and rule.weights in (None, "uniform") and len(outputs) == 1:
        counts = count_by_class(index, Q, rule.radius, outputs[0])
        if counts is not None:
            return _elect_by_counts(index, Q, rule, outputs, totals, counts)
    return _elect_by_lists(index, Q, rule, outputs, totals)


def _elect_by_counts(
    index: Index, Q: Any, rule: Rule, outputs: Sequence[Ballots], totals: list[Floats], counts: Floats
) -> Integers:
    if totals[0].size:
        totals[0][:] = counts
    most = counts.max(axis=1)
    winners = np.where(most > 0, counts.argmax(axis=1), votes.NO_WINNER)[None]
    is_tied = (most > 0) & ((counts == most[:, None]).sum(axis=1) > 1)
    if rule.share_ties and is_tied.any():
        winners[:, is_tied] = _elect_by_lists(index, Q[is_tied], rule, outputs, [_NO_TABLE])
    return winners


def _elect_by_lists(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots], totals: list[Floats]) -> Integers:
    winners = np.empty((len(outputs), _count_queries(index, Q)), np.int64)

    def count(poll: Poll) -> None:
        for output, (labels, amounts, offsets, factors, n_classes) in enumerate(outputs):
            ballots = Ballots(frozen(labels), frozen(amounts), frozen(offsets), frozen(factors), n_classes)
            pending = np.zeros((n_classes, amounts.shape[1]))
            n_votes = rule.k + 1 + n_classes if rule.radius is None else _most_votes(poll, ballots)
            tally = Tally(pending, np.zeros(n_classes, votes.STANDING), np.zeros(n_votes, votes.VOTE))
            votes.elect(poll, ballots, tally, winners[output], totals[output])

    _hold_polls(index, Q, rule, count)
    _check_turnout(rule, winners != votes.NO_WINNER)
    return winners


def _most_votes(poll: Poll, ballots: Ballots) -> int:
    """A bound on the ballots in one list, where a group has one for each of its classes."""
    longest = int(np.diff(poll.offsets).max(initial=0))
    return min(longest * (ballots.n_classes if poll.grouped else 1), len(ballots.labels))


def _hold_polls(
    index: Index, Q: Queries, rule: Rule, count: Callable[[Poll], None], as_one_level: bool = False
) -> None:
    """Call `count`, perhaps from several threads at once, on polls that together cover every query once."""
    place_weights, table = _NO_TABLE, None
    weighs_lists = callable(rule.weights) and rule.radius is not None
    if callable(rule.weights) and rule.radius is None:
        # The function sees all queries at once, as in scikit-learn, so its answer cannot depend on the chunks.
        table = index.query(Q, rule.k)
        place_weights = weigh_places(rule.weights, table[0])

    copies = index.copies if rule.share_ties and not weighs_lists else None
    group_offsets = _NO_INTEGERS if copies is None else copies.offsets
    left_out = _NO_INTEGERS
    if Q is None:
        left_out = np.arange(index.n_rows) if copies is None else copies.group_of.astype(np.int64)
    group_offsets, left_out = frozen(group_offsets), frozen(left_out)
    options = (copies is not None, rule.weights == "distance", rule.share_ties)

    # The user's function is called from one thread at a time.
    lock = threading.Lock()

    def visit(found: Neighborhoods) -> None:
        found = without_own_rows(found) if weighs_lists and Q is None else found
        level_ends, shares = np.zeros(len(found.rows), np.int64), np.empty(len(found.rows))
        poll = Poll(found.queries, found.offsets, found.distances, found.rows, level_ends, shares, left_out, *options)
        if as_one_level:
            is_filled = found.offsets[1:] > found.offsets[:-1]
            starts = found.offsets[:-1][is_filled]
            level_ends[starts], shares[starts] = found.offsets[1:][is_filled], 1
        else:
            votes.share_places(poll, rule.k, group_offsets, place_weights)
        if weighs_lists and len(found.rows):
            with lock:
                weights = weigh_lists(rule.weights, found)
            starts = np.flatnonzero(level_ends)
            shares[starts] = np.add.reduceat(weights, starts) / (level_ends[starts] - starts)
        count(poll)

    if rule.radius is not None:
        index.visit_within(Q, rule.radius, visit, as_rows=copies is None)
    elif rule.share_ties:
        index.visit_nearest(Q, rule.k, visit)
    else:
        _visit_first(index, Q, rule.k, table, visit)


def _visit_first(
    index: Index, Q: Queries, k: int, table: tuple[Floats, Integers] | None, visit: Callable[[Neighborhoods], None]
) -> None:
    """Visit lists of exactly k rows, in which the lowest rows win ties, taking them from `table` if there is one."""
    if table is None and Q is None:
        table = index.query(None, k)
    for batch in spans(_count_queries(index, Q), max(1, _NEIGHBORS_PER_BATCH // k)):
        if table is not None:
            distances, rows = table[0][batch], table[1][batch]
        elif Q is not None:
            distances, rows = index.query(Q[batch], k)
        queries = np.arange(batch.start, batch.stop)
        visit(Neighborhoods(queries, np.arange(0, rows.size + 1, k), distances.ravel(), rows.ravel()))


def _check_turnout(rule: Rule, has_votes: NDArray[np.bool_]) -> None:
    if rule.radius is None and np.count_nonzero(has_votes) < has_votes.size:
        # The first two sentences are scikit-learn's, which programs may match.
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this case if you "
            f"are using a user-defined function. Otherwise check sample_weight and priors at query "
            f"{np.argwhere(~has_votes)[0, -1]}: a row with no vote still takes one of the n_neighbors places."
        )


def _count_queries(index: Index, Q: Queries) -> int:
    return index.n_rows if Q is None else Q.shape[0]
