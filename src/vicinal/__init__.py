"""Exact, fast nearest neighbours, and the pattern recognition that stands on them.

`Index` finds neighbours. Its answer is that of float64 arithmetic on direct differences, ordered by (distance, row),
whatever the algorithm, the thread count or the batch.

`NearestNeighbors`, `KNeighborsClassifier` and `KNeighborsRegressor` put scikit-learn's interface on an index, and
settle ties so that the order of the training rows never changes a prediction. The radius estimators, transformers
and graph functions complete that interface, and `vicinal.neighbors` has every name of `sklearn.neighbors`.
`KDTree`, `BallTree`, `LocalOutlierFactor`, `DBSCAN` and `KNNImputer` give scikit-learn's answers from an index.

`vicinal.spatial` has SciPy's `KDTree` and `cKDTree`.

`KNeighborsClassifierCV` chooses k and the metric, `bayes_error` says how low the error can go, and `suspect_labels`
which labels look wrong. `vicinal.theory` has the textbook's bounds.

`LearnedNeighborsClassifier` and `LearnedNeighborsRegressor` learn a space in which neighbours predict well.

`HistogramDensity`, `KernelDensity` and `KNeighborsDensity` estimate densities. `BayesClassifier` decides by one density
for each class, and `ParzenClassifier` by the vote in a window.

`select_prototypes` and `PrototypeClassifier` shrink a training set, and `voronoi_cells` outlines its decisions.

`read_table`, `TableClassifier`, `TableRegressor`, `study_table` and `write_report` are the steps of the `vicinal`
command. `save` and `load` keep any estimator in a file that holds no pickle.

Names load on first use, so that searching does not pay for importing scikit-learn.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from vicinal import _runtime as _runtime  # It reads the environment as it is now.

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "BallTree",
    "BayesClassifier",
    "HistogramDensity",
    "Index",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsDensity",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "KernelDensity",
    "LearnedNeighborsClassifier",
    "LearnedNeighborsRegressor",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "NoSpreadWarning",
    "ParzenClassifier",
    "PrototypeClassifier",
    "PrototypeSelector",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "TableClassifier",
    "TableRegressor",
    "bayes_error",
    "compare_editing",
    "kneighbors_graph",
    "load",
    "radius_neighbors_graph",
    "read_table",
    "save",
    "scan_table",
    "select_prototypes",
    "study_table",
    "suspect_labels",
    "theory",
    "voronoi_cells",
    "write_report",
]

# Those in `neighbors` are scikit-learn's own.
_NAMES_IN = {
    "search": "Index",
    "classify": "KNeighborsClassifier KNeighborsRegressor NearestNeighbors KNeighborsTransformer "
    "RadiusNeighborsClassifier RadiusNeighborsRegressor RadiusNeighborsTransformer kneighbors_graph "
    "radius_neighbors_graph",
    "selection": "KNeighborsClassifierCV KNeighborsRegressorCV",
    "learned": "LearnedNeighborsClassifier LearnedNeighborsRegressor",
    "bounds": "bayes_error suspect_labels",
    "density": "BayesClassifier HistogramDensity KNeighborsDensity KernelDensity NoSpreadWarning ParzenClassifier",
    "editing": "PrototypeClassifier PrototypeSelector compare_editing select_prototypes",
    "tools": "BallTree DBSCAN KDTree KNNImputer LocalOutlierFactor",
    "voronoi": "voronoi_cells",
    "tables": "read_table scan_table",
    "study": "TableClassifier TableRegressor study_table",
    "storage": "load save",
    "report.page": "write_report",
    "neighbors": "NearestCentroid NeighborhoodComponentsAnalysis VALID_METRICS VALID_METRICS_SPARSE "
    "sort_graph_by_row_values",
}
_PACKAGE_OF = {name: package for package, names in _NAMES_IN.items() for name in names.split()}

if TYPE_CHECKING:
    from vicinal import theory
    from vicinal.bounds import bayes_error, suspect_labels
    from vicinal.classify import (
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from vicinal.density import (
        BayesClassifier,
        HistogramDensity,
        KernelDensity,
        KNeighborsDensity,
        NoSpreadWarning,
        ParzenClassifier,
    )
    from vicinal.editing import PrototypeClassifier, PrototypeSelector, compare_editing, select_prototypes
    from vicinal.learned import LearnedNeighborsClassifier, LearnedNeighborsRegressor
    from vicinal.report.page import write_report
    from vicinal.search import Index
    from vicinal.selection import KNeighborsClassifierCV, KNeighborsRegressorCV
    from vicinal.storage import load, save
    from vicinal.study import TableClassifier, TableRegressor, study_table
    from vicinal.tables import read_table, scan_table
    from vicinal.tools import DBSCAN, BallTree, KDTree, KNNImputer, LocalOutlierFactor
    from vicinal.voronoi import voronoi_cells
else:

    def __getattr__(name: str) -> object:
        if name not in _PACKAGE_OF:
            if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
                return import_module(f"{__name__}.{name}")
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_PACKAGE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
