"""Neighbours for the inputs and metrics that `Index` does not take, behind the same queries.

choice        which kind of index serves an input and a metric
batches       what the kinds share: dividing queries among threads, and cutting lists
sparse        sparse rows, through their columns
precomputed   tables and graphs of distances
measures      functions and other metrics, which give the distances of any pairs asked for
measured      search by a measure: of all pairs, or of those that pivots cannot rule out
"""

from vicinal.search.pairwise.choice import build_index, definition_of, for_sparse_queries

__all__ = ["build_index", "definition_of", "for_sparse_queries"]
