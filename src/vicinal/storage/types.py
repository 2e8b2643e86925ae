"""The names under which types are stored. No other type is ever made from a file."""

import dataclasses
from importlib import import_module
from typing import Any

State = dict[str, Any]

# Each of ours has `_to_state` and `_from_state`, or else is a dataclass or named tuple that is stored by its fields.
_NAMES_IN = {
    "vicinal.search": "Index",
    "vicinal.classify": "NearestNeighbors KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer "
    "RadiusNeighborsClassifier RadiusNeighborsRegressor RadiusNeighborsTransformer",
    "vicinal.density": "KernelDensity KNeighborsDensity HistogramDensity ParzenClassifier BayesClassifier",
    "vicinal.neighbors": "neighbors.KernelDensity",
    "vicinal.spatial": "spatial.KDTree spatial.cKDTree",
    "vicinal.selection": "KNeighborsClassifierCV KNeighborsRegressorCV ErrorCurve SamworthWeights",
    "vicinal.learned": "LearnedNeighborsClassifier LearnedNeighborsRegressor",
    "vicinal.tools": "KDTree BallTree LocalOutlierFactor DBSCAN KNNImputer",
    "vicinal.scaling": "LinearMap",
    "vicinal.editing": "PrototypeClassifier PrototypeSelector",
    "vicinal.study": "TableClassifier TableRegressor",
    "vicinal.study.calibration": "Calibration Intervals",
    "vicinal.tables": "TableEncoder Column",
    "scipy.sparse": "csr_array",
    "sklearn.pipeline": "Pipeline",
    "sklearn.preprocessing": "StandardScaler RobustScaler MinMaxScaler",
    "sklearn.decomposition": "PCA",
    "sklearn.mixture": "GaussianMixture",
}
MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names.split()}

_FIELDS = {"csr_array": "data indices indptr shape", "Pipeline": "steps"}
_FITTED_ATTRIBUTES = {
    "StandardScaler": "mean_ scale_ var_ n_samples_seen_",
    "RobustScaler": "center_ scale_",
    "MinMaxScaler": "min_ scale_ data_min_ data_max_ data_range_ n_samples_seen_",
    "PCA": "components_ mean_ explained_variance_ explained_variance_ratio_ singular_values_ n_components_ "
    "noise_variance_",
    "GaussianMixture": "weights_ means_ covariances_ precisions_ precisions_cholesky_ converged_ n_iter_ lower_bound_",
}


def name_of(value: Any) -> str | None:
    """Where two of our classes have one name, the package tells the later one apart."""
    kind = type(value)
    names = (".".join([*kind.__module__.split(".")[1:2], kind.__name__]), kind.__name__)
    return next((name for name in names if name in MODULE_OF and _class_named(name) is kind), None)


def state_of(value: Any, name: str) -> State:
    if hasattr(value, "_to_state"):
        return value._to_state()
    if name in _FITTED_ATTRIBUTES:
        return {"parameters": value.get_params(deep=False), **_fitted_among(vars(value), name)}
    return {field: getattr(value, field) for field in _fields(name)}


def restore(name: str, state: State) -> Any:
    """A file may lack the newer fields of a type, or have keys that a later release added."""
    kind = _class_named(name)
    if hasattr(kind, "_from_state"):
        return kind._from_state(state)
    if name in _FITTED_ATTRIBUTES:
        value = kind(**state["parameters"])
        vars(value).update(_fitted_among(state, name))
    elif name == "csr_array":
        value = kind((state["data"], state["indices"], state["indptr"]), shape=state["shape"])
        value.check_format()
    else:
        value = kind(**{field: state[field] for field in _fields(name) if field in state})
    return value


def _class_named(name: str) -> Any:
    return getattr(import_module(MODULE_OF[name]), name.rpartition(".")[2])


def _fields(name: str) -> list[str]:
    kind = _class_named(name)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return _FIELDS[name].split() if name in _FIELDS else kind._fields


def _fitted_among(values: State, name: str) -> State:
    keys = ("n_features_in_", "feature_names_in_", *_FITTED_ATTRIBUTES[name].split())
    return {key: values[key] for key in keys if key in values}
