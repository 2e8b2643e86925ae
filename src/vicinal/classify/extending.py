"""`partial_fit`, written once for every estimator that keeps an index."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from vicinal._runtime.threads import ProcessLock
from vicinal.classify import inputs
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


class Extensible:
    """A fitted estimator changes in one step, so a failure leaves it as it was, and other threads see old or new."""

    index_: Any
    algorithm: str
    n_neighbors: Any
    n_jobs: int | None
    _has_scaled_weights = False  # by an unknown factor, as early model files hold them

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        if "index_" in state:
            self.index_.is_lent = True

    def _as_of_now(self) -> Self:
        """A shallow copy, whose attributes belong together whatever other threads do to the estimator."""
        model = object.__new__(type(self))
        model.__dict__ = self.__dict__.copy()
        return model

    def _extend(self, X: ArrayLike, *about_rows: Any) -> Self:
        with getattr(self.index_, "lock", _REBUILDING)():
            if self._has_scaled_weights:
                raise ValueError(
                    "This model is from a file that kept only the ratios of its sample weights, so new rows cannot be "
                    "weighed against the old ones. Call fit with all the rows."
                )
            model = self._as_of_now()
            rows = inputs.check_rows(model, X, fitting=False, accept_sparse=True)
            model._learn_more(rows.shape[0], *about_rows)
            model._finish_fit(model._extended_index(rows))
            self.__dict__.update(model.__dict__)
        return self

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
