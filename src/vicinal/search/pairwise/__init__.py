"""Shards for the inputs and metrics that `Index` does not take. They need SciPy, so only the estimators import them.

index         which kind of shard serves an input and a metric
shard         what the kinds share: dividing queries among threads, and cutting lists
sparse        sparse rows, through their columns
precomputed   tables and graphs of distances
measured      search by a measure: of all pairs, or of those that pivots cannot rule out
"""

from vicinal.search.pairwise.index import PairwiseIndex, build_index, definition_of, sparse_queries

__all__ = ["PairwiseIndex", "build_index", "definition_of", "sparse_queries"]
