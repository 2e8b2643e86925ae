"""The rows of an index that has not changed."""

from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.search.engine import RowSource, Visitor
from vicinal.search.parts import search_shard
from vicinal.search.searchable import Searchable
from vicinal.search.shard import Shard, checked_queries


class Fixed(Searchable):
    """One shard, whose rows are numbered by their places."""

    def __init__(self, shard: Shard, n_jobs: int | None) -> None:
        self.shard, self.n_rows, self.copies, self.n_jobs = shard, shard.n_rows, shard.copies, n_jobs

    def _queries(self, Q: ArrayLike | None) -> RowSource:
        return self.shard.own_rows() if Q is None else checked_queries(self.shard.metric, Q, self.n_jobs)

    def _search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        check_n_jobs(self.n_jobs)
        search_shard(self.shard, queries, visit, k, radii, counts, self.n_jobs)
