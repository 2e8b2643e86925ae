"""The k-nearest-neighbour rule: search an index, and count the votes of each chunk of queries as it is found."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vicinal._kernels import votes
from vicinal._kernels.votes import Ballots, Floats, Integers, Poll, Tally, Targets
from vicinal._runtime.arrays import frozen, spans
from vicinal.search import Index, Neighborhoods

Weights = str | Callable[[Floats], ArrayLike] | None
Queries = NDArray[Any] | None  # None asks for every training row, each left out of its own vote.

_NEIGHBORS_PER_BATCH = 1 << 20
_NO_INTEGERS = np.empty(0, np.int64)
_NO_TABLE = np.empty((0, 0))


class Rule(NamedTuple):
    """How neighbours vote."""

    k: int
    weights: Weights
    share_ties: bool


def classify(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots]) -> Integers:
    """Return the winning class of each query, with a line for each output."""
    return _elect(index, Q, rule, outputs, [_NO_TABLE] * len(outputs))


def estimate_posteriors(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots]) -> list[Floats]:
    """Return for each output the classes' shares of each query's vote. The first largest share is the winner's."""
    posteriors = [np.zeros((_count_queries(index, Q), ballots.n_classes)) for ballots in outputs]
    for shares, winners in zip(posteriors, _elect(index, Q, rule, outputs, posteriors), strict=True):
        shares /= shares.sum(axis=1, keepdims=True)
        leaders = shares.argmax(axis=1)
        (tied,) = (leaders != winners).nonzero()
        if len(tied):
            shares[tied, winners[tied]] = np.nextafter(shares[tied, leaders[tied]], 1)
    return posteriors


def regress(index: Index, Q: Queries, rule: Rule, targets: Targets) -> Floats:
    """Return the weighted mean of the targets of each query's neighbours, with a column for each output."""
    totals = np.zeros((_count_queries(index, Q), len(targets.part_offsets) - 1))
    targets = Targets(frozen(targets.amounts), frozen(targets.part_offsets), targets.n_rows)
    _hold_polls(index, Q, rule, lambda poll: votes.sum_targets(poll, targets, totals))
    _check_turnout(totals[:, 0] > 0)
    return totals[:, 1:] / totals[:, :1]


def _elect(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Ballots], totals: list[Floats]) -> Integers:
    winners = np.empty((len(outputs), _count_queries(index, Q)), np.int64)

    def count(poll: Poll) -> None:
        for output, (labels, amounts, offsets, factors, n_classes) in enumerate(outputs):
            ballots = Ballots(frozen(labels), frozen(amounts), frozen(offsets), frozen(factors), n_classes)
            pending = np.zeros((n_classes, amounts.shape[1]))
            tally = Tally(pending, np.zeros(n_classes, votes.STANDING), np.zeros(rule.k + 1 + n_classes, votes.VOTE))
            votes.elect(poll, ballots, tally, winners[output], totals[output])

    _hold_polls(index, Q, rule, count)
    _check_turnout(winners != votes.NO_WINNER)
    return winners


def _hold_polls(index: Index, Q: Queries, rule: Rule, count: Callable[[Poll], None]) -> None:
    """Call `count`, perhaps from several threads at once, on polls that together cover every query once."""
    place_weights, table = _NO_TABLE, None
    if callable(rule.weights):
        # The function sees all queries at once, as in scikit-learn, so its answer cannot depend on the chunks.
        table = index.query(Q, rule.k)
        place_weights = _weigh_places(rule.weights, table[0])

    copies = index.copies if rule.share_ties else None
    group_offsets = _NO_INTEGERS if copies is None else copies.offsets
    left_out = _NO_INTEGERS
    if Q is None:
        left_out = np.arange(index.n_rows) if copies is None else copies.group_of.astype(np.int64)
    group_offsets, left_out = frozen(group_offsets), frozen(left_out)
    options = (copies is not None, rule.weights == "distance", rule.share_ties)

    def visit(found: Neighborhoods) -> None:
        level_ends, shares = np.zeros(len(found.rows), np.int64), np.empty(len(found.rows))
        poll = Poll(found.queries, found.offsets, found.distances, found.rows, level_ends, shares, left_out, *options)
        votes.share_places(poll, rule.k, group_offsets, place_weights)
        count(poll)

    if rule.share_ties:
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


def _weigh_places(function: Callable[[Floats], ArrayLike], distances: Floats) -> Floats:
    """Apply a user's weight function, and scale each query's weights to at most 1 so that no sum overflows."""
    weights = np.array(function(distances.copy()), np.float64, order="C")
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights function returned shape {weights.shape} for distances of shape {distances.shape}."
        )
    if not (weights >= 0).all():
        raise ValueError("The weights function returned a negative weight or NaN.")
    is_infinite = np.isinf(weights)
    dominated = is_infinite.any(axis=1)
    weights[dominated] = is_infinite[dominated]
    return np.ldexp(weights, -np.frexp(weights.max(axis=1, keepdims=True))[1])


def _check_turnout(has_votes: NDArray[np.bool_]) -> None:
    if np.count_nonzero(has_votes) < has_votes.size:
        raise ValueError(
            f"All neighbors of some sample are getting zero weights (query {np.argwhere(~has_votes)[0, -1]}). Check "
            "weights, sample_weight and priors: a row with no vote still takes one of the n_neighbors places."
        )


def _count_queries(index: Index, Q: Queries) -> int:
    return index.n_rows if Q is None else len(Q)
