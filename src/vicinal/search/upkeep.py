"""When to lay the rows of a changed index out anew.

Changes build nothing. Instead each search adds to a segment's *debt* the time that it would have saved if that segment
and all later rows had been one shard, and they become one when the debt reaches the cost of building it. So builds
never cost more than searches have already lost, and an index that stops changing ends up as a fresh one.

Every choice gives the same answers, so rough costs are enough. They are nanoseconds.
"""

from collections.abc import Sequence

from vicinal.metrics import Metric
from vicinal.search.segment import Segment
from vicinal.search.tail import Tail, is_screened

# One more entry in a list.
ENTRY = 30
# One more shard or the tail in a search, whatever the number of queries.
_SHARD, _TAIL = 45_000, 8_000
# Ctrl-C waits for a pass over the tail.
_LONGEST_PASS = 2e8


def build_cost(n_rows: int, metric: Metric) -> float:
    return 350_000 + n_rows * (45 + 5 * metric.width + 0.5 * metric.cost)


def further_look(entries: int) -> float:
    return 2 * _SHARD + ENTRY * entries


def first_to_join(
    segments: Sequence[Segment], tail: Tail, metric: Metric, n_queries: int, k: int, all_ties: bool
) -> int | None:
    """Book a search, and return the segment from which on all rows should become one shard first, if there is one.

    The tail counts as the segment after the last.
    """
    shard = _SHARD * (1 if n_queries == 1 else 2.5) + n_queries * (500 + 3 * ENTRY * k)
    first, n_rows, waste = None, tail.n_rows, 0.0
    if n_rows:
        row = 0.1 + 0.17 * metric.width if is_screened(metric) else 6 + 0.35 * metric.cost
        waste = _TAIL + n_queries * (len(tail.rows.values) * row + ENTRY * k)
        tail.debt[0] += max(waste - shard, 0)
        if tail.debt[0] > build_cost(n_rows, metric) or waste > _LONGEST_PASS:
            first = len(segments)
    for at in range(len(segments) - 1, -1, -1):
        segment = segments[at]
        n_rows += segment.n_rows
        if segment.remains is not None:
            waste += shard / 2
        segment.debt += waste
        # Only a lone shard can list groups of copies. Among several, one batch must not list too many of their rows.
        risk = n_queries * segment.largest_group * ENTRY if all_ties and waste else 0
        if segment.debt + risk > build_cost(n_rows, metric):
            first = at
        waste += shard
    return first
