"""Sparse rows, such as the words of texts, for base learners that mostly need dense ones."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import unit_for
from vicinal._runtime.blas import single_threaded
from vicinal.bounds.table import DistinctRows, distinct_rows
from vicinal.classify import inputs
from vicinal.search.pairwise.shard import Matrix
from vicinal.search.pairwise.sparse import checked_csr
from vicinal.selection.copies import copy_ids

_AXES, _ROWS_FOR_AXES = 100, 20_000


def distinct_sparse_rows(
    X: Matrix, y: ArrayLike, groups: ArrayLike | None, repeats: str, n_jobs: int | None, least_mass: float = 0.0
) -> DistinctRows:
    """Its `rows` are the leading singular components of the rows at length 1, and those are its `sparse_rows`."""
    given = checked_csr(X, "X")
    copies = copy_ids(given, repeats, inputs.check_classes(None, y, given.shape[0])[1], n_jobs, least_mass=least_mass)
    used, columns = np.unique(given.indices, return_inverse=True)  # Hashed features leave most columns empty.
    values = given.data * unit_for(np.abs(given.data).max(initial=1e-300))
    rows = normalize(csr_array((values, columns, given.indptr), (given.shape[0], len(used) + 1)))
    sample = rows[sample_numbers(rows.shape[0], _ROWS_FOR_AXES)].astype(np.float32)
    with single_threaded():
        axes = randomized_svd(sample, _AXES, n_iter=3, transpose=False, random_state=0)[2]
    table = distinct_rows(rows @ axes.T, y, groups, copies, n_jobs)
    return table._replace(sparse_rows=rows[table.kept])
