"""`partial_fit`, written once for every estimator that keeps an index."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from vicinal._runtime.threads import ProcessLock
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, atomic
from vicinal.search import Index
from vicinal.search.pairwise import build_index, definition_of

# For the kinds of index that have no lock of their own.
_REBUILDING = ProcessLock()


def _takes_rows(estimator: Any) -> bool:
    if estimator.metric == "precomputed":
        raise AttributeError("partial_fit needs rows: new distances would have more columns than the old ones.")
    return True


def _dense(rows: Any) -> Any:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


if_extensible = available_if(_takes_rows)


class Extensible(Estimator):
    """A fitted estimator changes in one step, so a failure leaves it as it was, and other threads see old or new."""

    index_: Any
    algorithm: str
    n_neighbors: Any
    n_jobs: int | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "index_" in state:
            self.index_.is_lent = True

    def _extend(self, X: ArrayLike, *about_rows: Any) -> Self:
        with getattr(self.index_, "lock", _REBUILDING)():
            return self._add_rows(X, *about_rows)

    @atomic
    def _add_rows(self, X: ArrayLike, *about_rows: Any) -> Self:
        rows = inputs.check_rows(self, X, fitting=False, accept_sparse=True)
        self._learn_more(rows.shape[0], *about_rows)
        return self._finish_fit(self._extended_index(rows))

    def _learn_more(self, n_rows: int, *about_rows: Any) -> None:
        """Replace, and never change in place, what is kept for each row."""

    def _finish_fit(self, index: Any) -> Self:
        raise NotImplementedError

    def _extended_index(self, rows: Any) -> Any:
        """New rows are held as the first ones were, dense or sparse. Only an `Index` need not be built again."""
        if isinstance(self.index_, Index):
            return self.index_.extended(_dense(rows))
        fitted = definition_of(self.index_)
        old = fitted.pop("X")
        if isinstance(old, np.ndarray):
            rows = np.concatenate([old, _dense(rows)])
        else:
            rows = sparse.vstack([old, type(old)(rows)], "csr")
        return build_index(
            rows, algorithm=self.algorithm, n_jobs=self.n_jobs, expected_k=self.n_neighbors or 1, **fitted
        )
