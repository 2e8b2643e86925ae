"""The k-nearest-neighbour rule: search an index, and count the votes of each chunk of queries as it is found."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vicinal._data.sampling import sample_of
from vicinal._kernels.learning import votes
from vicinal._kernels.learning.votes import NO_WINNER, Floats, Integers, NeighborBatch, VoteScratch
from vicinal._runtime.arrays import Array, frozen, spans, split_at
from vicinal._runtime.locks import Lock
from vicinal.classify.targets import Labels, Targets
from vicinal.metrics import require_distance, traits_of
from vicinal.search import Index, Neighborhoods
from vicinal.search.gpu.devices import CPU
from vicinal.search.pairwise import definition_of

Weights = str | Callable[[Floats], ArrayLike] | None
Queries = NDArray[Any] | None  # None asks for every training row, each left out of its own vote.

# The k of a vote in which every row within a radius has a place.
EVERY_PLACE = 1 << 62

_NEIGHBORS_PER_BATCH = 1 << 20
# Counting a class for one query, and indexing one row, each cost less than listing this many neighbours.
_COST_OF_CLASS, _COST_OF_ROW, _FEWEST_PAIRS = 32, 16, 1 << 18
_NO_INTEGERS = frozen(np.empty(0, np.int64))
_NO_TABLE = np.empty((0, 0))


class Rule(NamedTuple):
    """How neighbours vote. Under a radius, a query with no vote is no error: it gets NO_WINNER, zeros or NaN."""

    k: int
    weights: Weights
    share_ties: bool
    radius: float | None = None

    @property
    def is_plain_radius(self) -> bool:
        return self.radius is not None and self.weights in (None, "uniform")

    def check_metric(self, metric: Any) -> None:
        if self.radius is not None:
            require_distance(metric, "A vote within a radius")
        elif self.weights == "distance":
            require_distance(metric, "weights='distance'")


def classify(
    index: Index, Q: Queries, rule: Rule, outputs: Sequence[Labels], totals: Sequence[Floats] = ()
) -> Integers:
    """Return the winning class of each query, with a line for each output. Any `totals` get the classes' votes."""
    winners, asked = np.empty((len(outputs), _count_queries(index, Q)), np.int64), None
    if rule.is_plain_radius and (counts := count_by_class(index, Q, rule, outputs)) is not None:
        if totals:
            totals[0][:] = counts
        most = counts.max(axis=1, keepdims=True)
        winners[0] = np.where(most[:, 0] > 0, counts.argmax(axis=1), NO_WINNER)
        # Only a tied vote needs the distances.
        asked = np.flatnonzero(((counts == most).sum(axis=1) > 1) & (most[:, 0] > 0) & rule.share_ties)
        Q, totals = cast(Array, Q)[asked], ()
    decided = winners if asked is None else winners[:, asked]
    entries_by_output = [labels.votes(index.copies, Q is None) for labels in outputs]

    def count(batch: NeighborBatch) -> None:
        for output, entries in enumerate(entries_by_output):
            n_classes, n_votes = entries.n_classes, rule.k + 1 + entries.n_classes
            if rule.radius is not None:  # A group has a vote for each of its classes.
                longest = int(np.diff(batch.offsets).max(initial=0))
                n_votes = min(longest * (n_classes if batch.grouped else 1), len(entries.labels))
            pending = np.zeros((n_classes, entries.amounts.shape[1]))
            scratch = VoteScratch(pending, np.zeros(n_classes, votes.CLASS_TOTAL), np.zeros(n_votes, votes.VOTE))
            votes.weighted_mode(batch, entries, scratch, decided[output], totals[output] if totals else _NO_TABLE)

    _visit_neighbors(index, Q, rule, count)
    if asked is not None:
        winners[:, asked] = decided
    _check_total_weight(rule, winners != NO_WINNER)
    return winners


def estimate_posteriors(index: Index, Q: Queries, rule: Rule, outputs: Sequence[Labels]) -> list[Floats]:
    """Return for each output the classes' shares of each query's vote. The first largest share is the winner's."""
    posteriors = [np.zeros((_count_queries(index, Q), len(labels.classes))) for labels in outputs]
    for shares, winners in zip(posteriors, classify(index, Q, rule, outputs, posteriors), strict=True):
        has_winner = winners != NO_WINNER
        shares /= shares.sum(axis=1, keepdims=True) + ~has_winner[:, None]
        leaders = shares.argmax(axis=1)
        (tied,) = ((leaders != winners) & has_winner).nonzero()
        if len(tied):
            shares[tied, winners[tied]] = np.nextafter(shares[tied, leaders[tied]], 1)
    return posteriors


def regress(index: Index, Q: Queries, rule: Rule, targets: Targets) -> Floats:
    """Return the weighted mean of the targets of each query's neighbours, with a column for each output."""
    totals, summands = np.zeros((_count_queries(index, Q), 1 + len(targets.scales))), targets.summands(index.copies)
    _visit_neighbors(index, Q, rule, lambda batch: votes.sum_targets(batch, summands, totals), rule.is_plain_radius)
    _check_total_weight(rule, totals[:, 0] > 0)
    return totals[:, 1:] / np.where(totals[:, :1] > 0, totals[:, :1], np.nan) * targets.scales


def count_by_class(index: Any, Q: Any, rule: Rule, outputs: Sequence[Labels]) -> Floats | None:
    """The number of each class's rows around each query, or None where lists are needed or would be quicker.

    An index counts the rows that are well inside a radius without measuring them. That repays building one for each
    class when a query has many neighbours in each. Duplicates are already counted as one.
    """
    labels, radius = outputs[0], cast(float, rule.radius)
    is_unweighted = len(outputs) == 1 and labels.weights is None and labels.priors is None
    if not (is_unweighted and type(index) is Index and type(Q) is np.ndarray and index.copies is None):
        return None
    if index.device != CPU and index.algorithm != "tree":  # A card lists the pairs sooner.
        return None
    cost = _FEWEST_PAIRS + _COST_OF_ROW * index.n_rows + _COST_OF_CLASS * len(labels.classes) * len(Q)
    if len(Q) * index.n_rows < cost or traits_of(index.metric).depends_on_rows:
        return None
    probes = sample_of(Q, 16)  # If one is bad, the search of all will say which row it is.
    if not np.isfinite(probes).all() or index.count_radius(probes, radius).mean() * len(Q) <= cost:
        return None
    options, codes = definition_of(index), labels.codes.values
    if type(X := options.pop("X")) is not np.ndarray:
        return None
    counts = np.zeros((len(Q), len(labels.classes)))
    for code in np.flatnonzero(np.bincount(codes)):
        members = Index(X[codes == code], algorithm=index.algorithm, n_jobs=index.n_jobs, **options)
        counts[:, code] = members.count_radius(Q, radius)
    return counts


def _visit_neighbors(
    index: Index, Q: Queries, rule: Rule, count: Callable[[NeighborBatch], None], as_one_level: bool = False
) -> None:
    """Call `count`, perhaps from several threads at once, on batches that together cover every query once."""
    rule.check_metric(index.metric)
    if not _count_queries(index, Q):
        return
    place_weights, table = _NO_TABLE, None
    weighs_lists = callable(rule.weights) and rule.radius is not None
    if callable(rule.weights) and rule.radius is None:
        # The function sees all queries at once, as in scikit-learn, so its answer cannot depend on the chunks.
        table = index.query(Q, rule.k)
        place_weights = _weigh_places(rule.weights, table[0])

    duplicates = index.copies if rule.share_ties and not weighs_lists else None
    group_offsets, left_out = _NO_INTEGERS if duplicates is None else frozen(duplicates.offsets), _NO_INTEGERS
    if Q is None:
        left_out = frozen(np.arange(index.n_rows) if duplicates is None else duplicates.group_of.astype(np.int64))
    options = (left_out, duplicates is not None, rule.weights == "distance", rule.share_ties)
    one_at_a_time = Lock()  # for the user's function

    def visit(found: Neighborhoods) -> None:
        found = _without_own_rows(found) if weighs_lists and Q is None else found
        level_ends, shares = np.zeros(len(found.rows), np.int64), np.empty(len(found.rows))
        batch = NeighborBatch(found.queries, found.offsets, found.distances, found.rows, level_ends, shares, *options)
        if as_one_level:
            is_filled = found.offsets[1:] > found.offsets[:-1]
            starts = found.offsets[:-1][is_filled]
            level_ends[starts], shares[starts] = found.offsets[1:][is_filled], 1
        else:
            votes.share_places(batch, rule.k, group_offsets, place_weights)
        if weighs_lists and len(found.rows):
            with one_at_a_time:
                weights = _weigh_lists(rule.weights, found)
            starts = np.flatnonzero(level_ends)
            shares[starts] = np.add.reduceat(weights, starts) / (level_ends[starts] - starts)
        count(batch)

    if rule.radius is not None:
        index.visit_within(Q, rule.radius, visit, as_rows=duplicates is None)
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


def _weigh_places(function: Callable[[Floats], ArrayLike], distances: Floats) -> Floats:
    """The weights for a table of distances."""
    weights = np.array(function(distances.copy()), np.float64, order="C")
    if weights.shape == distances[:1].shape:  # one line for all queries, such as weights by rank
        weights = weights.repeat(len(distances), axis=0)
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights function returned shape {weights.shape} for distances of shape {distances.shape}."
        )
    return _scaled(weights.ravel(), np.arange(0, weights.size + 1, weights.shape[1])).reshape(weights.shape)


def _weigh_lists(function: Any, found: Neighborhoods) -> Floats:
    """The weights for lists of any lengths. The function sees an array of those that are not empty."""
    offsets = np.unique(found.offsets)
    lists = function(split_at(found.distances.copy(), offsets))
    if not np.iterable(lists) or [np.shape(each) for each in lists] != [(size,) for size in np.diff(offsets).tolist()]:
        raise ValueError("The weights function must return weights in the shape of each array of distances.")
    return _scaled(np.concatenate(list(lists)).astype(np.float64), offsets)


def _without_own_rows(found: Neighborhoods) -> Neighborhoods:
    """For leave-one-out within a radius, where each list holds its query's row once."""
    kept = found.rows != found.queries.repeat(np.diff(found.offsets))
    offsets = found.offsets - np.arange(len(found.offsets))
    return Neighborhoods(found.queries, offsets, found.distances[kept], found.rows[kept])


def _scaled(weights: Array, offsets: Integers) -> Floats:
    """Scale each query's weights to at most 1, so that no sum overflows. Infinite ones take the whole vote."""
    if not (weights >= 0).all():
        raise ValueError("The weights function returned a negative weight or NaN.")
    largest = np.maximum.reduceat(weights, offsets[:-1]).repeat(np.diff(offsets))
    return np.where(largest == np.inf, weights == np.inf, np.ldexp(weights, -np.frexp(largest)[1]))


def _check_total_weight(rule: Rule, has_votes: NDArray[np.bool_]) -> None:
    if rule.radius is None and np.count_nonzero(has_votes) < has_votes.size:
        # The first two sentences are scikit-learn's, which programs may match.
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid this case if you "
            f"are using a user-defined function. Otherwise check sample_weight and priors at query "
            f"{np.argwhere(~has_votes)[0, -1]}: a row with no vote still takes one of the n_neighbors places."
        )


def _count_queries(index: Index, Q: Queries) -> int:
    return index.n_rows if Q is None else Q.shape[0]
