"""Exact, fast nearest neighbours, and the pattern recognition that stands on them.

`Index` finds neighbours. Its answer is that of float64 arithmetic on direct differences, ordered by (distance, row),
whatever the algorithm, the thread count or the batch.

`NearestNeighbors`, `KNeighborsClassifier` and `KNeighborsRegressor` put scikit-learn's interface on an index, and
settle ties so that the order of the training rows never changes a prediction.

Names load on first use, so that searching does not pay for importing scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Index", "KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]

_PACKAGE_OF = {
    "Index": "search",
    "KNeighborsClassifier": "classify",
    "KNeighborsRegressor": "classify",
    "NearestNeighbors": "classify",
}

if TYPE_CHECKING:
    from vicinal.classify import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
    from vicinal.search import Index
else:

    def __getattr__(name: str) -> object:
        if name not in _PACKAGE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_PACKAGE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
