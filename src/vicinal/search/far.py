"""An index of rows that are not in memory: each part is searched as usual, and the lists are merged."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import Rows
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.search.engine import Visitor
from vicinal.search.parts import Part, Question, Search, join
from vicinal.search.searchable import Searchable
from vicinal.search.segment import Plan
from vicinal.search.shard import checked_queries


class Far(Searchable):
    """Each part groups its own repeated rows, so a list has one entry for a repeated row in each part."""

    def __init__(self, plan: Plan, rows: Rows, n_jobs: int | None) -> None:
        self.rows, self.n_rows, self.n_jobs, self.metric = rows, len(rows), n_jobs, plan.make_metric(rows)
        build = functools.partial(Part.build, self.metric, plan.algorithm, plan.expected_k, n_jobs)
        self.holding = rows.shards(lambda span: functools.partial(build, span.start))
        algorithms, copies = zip(*self.holding.each(Part.survey, n_jobs), strict=True)
        chosen = [name for name in algorithms if name != "auto"] or algorithms  # a file's parts may choose later
        self.algorithm = max(chosen, key=chosen.count)
        self.copies, self._first_entries = _all_copies(self.holding.spans, copies)

    def _queries(self, Q: ArrayLike | None) -> Any:
        return self.rows if Q is None else checked_queries(self.metric, Q, self.n_jobs)

    def _search(
        self, queries: Any, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        check_n_jobs(self.n_jobs)

        def ask(search: Search, length: int) -> Any:
            def pose(at: int, block: slice) -> Question:
                return search.question(block, self._first_entries[at])

            return self.holding.ask(search.queries, length, pose, functools.partial(join, k), self.n_jobs)

        Search(queries, visit, k, radii, counts).run(ask)


def _all_copies(parts: Sequence[slice], copies: Sequence[Duplicates | None]) -> tuple[Duplicates | None, list[int]]:
    """The groups of all parts, in which other parts' rows stand alone, and the number of each part's first entry."""
    if all(each is None for each in copies):
        return None, [span.start for span in parts]
    sizes = [
        span.stop - span.start if its is None else len(its.offsets) - 1 for span, its in zip(parts, copies, strict=True)
    ]
    firsts, n_rows = np.cumsum([0, *sizes]).tolist(), parts[-1].stop
    whole = Duplicates(np.full(firsts[-1] + 1, n_rows), np.empty(n_rows, np.int32), np.empty(n_rows, np.int32))
    for span, its, first, size in zip(parts, copies, firsts, sizes, strict=False):
        offsets, members, group_of = (np.arange(size),) * 3 if its is None else its
        whole.offsets[first : first + size] = offsets[:size] + span.start
        whole.members[span], whole.group_of[span] = members + span.start, group_of + first
    return whole, firsts
