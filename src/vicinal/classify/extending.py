"""`partial_fit`, written once for every estimator that keeps an index."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, atomic
from vicinal.search import Index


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
        with self.index_.lock():
            return self._add_rows(X, *about_rows)

    @atomic
    def _add_rows(self, X: ArrayLike, *about_rows: Any) -> Self:
        rows = inputs.check_rows(self, X, fitting=False, accept_sparse=True)
        self._learn_more(rows.shape[0], *about_rows)
        return self._finish_fit(self.index_.extended(_dense(rows) if type(self.index_) is Index else rows))

    def _learn_more(self, n_rows: int, *about_rows: Any) -> None:
        """Replace, and never change in place, what is kept for each row."""

    def _finish_fit(self, index: Any) -> Self:
        raise NotImplementedError
