"""What is stored for each type, and how it is made again.

The keys of a state are the file format: they may be added to, but never renamed or given another meaning. A state holds
data and choices. Whatever is laid out for the kernels is built again, by a fit in which nothing is left to choose.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

State = dict[str, Any]

_COLUMNS = ("n_features_in_", "feature_names_in_")


class Recipe(NamedTuple):
    module: str
    state: Callable[[Any], State]
    restore: Callable[[Any, State], Any]

    def find(self, name: str) -> Any:
        return getattr(import_module(self.module), name.rpartition(".")[2])


def _record(module: str, fields: str) -> Recipe:
    """A type that is made from its fields. A file may lack newer ones, or have some that a later release added."""
    names = fields.split()
    return Recipe(
        module,
        lambda it: {name: getattr(it, name) for name in names},
        lambda kind, state: kind(**{name: state[name] for name in names if name in state}),
    )


def _estimator(
    module: str,
    attributes: str = "",
    data: Callable[[Any], State] = lambda model: {},
    rebuild: Callable[[Any, State], object] = lambda model, state: None,
) -> Recipe:
    """An estimator: its parameters, some public attributes as they are, and the `data` that `rebuild` needs."""
    names = (*_COLUMNS, *attributes.split())

    def state(model: Any) -> State:
        kept = {name: vars(model)[name] for name in names if name in vars(model)}
        return {"parameters": model.get_params(deep=False), **(kept | data(model) if _is_fitted(model) else {})}

    def restore(kind: Any, state: State) -> Any:
        model, kept = kind(**state["parameters"]), {name: state[name] for name in names if name in state}
        vars(model).update(kept)
        if kept:
            rebuild(model, state)
        vars(model).update(state["parameters"], **kept)  # A refit changes some of each.
        return model

    return Recipe(module, state, restore)


def _is_fitted(model: Any) -> bool:
    """One that is not, such as the `density` of a `BayesClassifier`, has only its parameters."""
    return model.__sklearn_is_fitted__() if hasattr(model, "__sklearn_is_fitted__") else hasattr(model, _COLUMNS[0])


def _index_state(index: Any) -> State:
    state = index.__getstate__()
    names = ("X", "metric", "algorithm", "p", "metric_params", "expected_k", "row_numbers", "next_number")
    return {name: state[name] for name in names if name in state}


def _restore_index(kind: Any, state: State) -> Any:
    index = kind.__new__(kind)
    index.__setstate__(state | {"n_jobs": None})
    return index


def _neighbors_data(model: Any) -> State:
    from vicinal.search.pairwise import definition_of

    # The index has the options of the fit, which the parameters may have left since.
    fitted_with = definition_of(model.index_)
    return {"X": fitted_with.pop("X"), "fitted_with": fitted_with}


def _weighted_data(model: Any, weights: Any) -> State:
    return _neighbors_data(model) | {"sample_weight": weights.values, "weights_are_scaled": model._has_scaled_weights}


def _note_scaling(model: Any, state: State) -> None:
    """Files without the key have their weights times some power of two."""
    if state.get("weights_are_scaled", state.get("sample_weight") is not None):
        model._has_scaled_weights = True


def _regressor_data(model: Any) -> State:
    return _weighted_data(model, model._responses.weights) | {"y": model._responses.y.values}


def _restore_sparse(kind: Any, state: State) -> Any:
    matrix = kind((state["data"], state["indices"], state["indptr"]), shape=state["shape"])
    matrix.check_format()
    return matrix


def _window_data(model: Any) -> State:
    return {"X": model._rows, "sample_weight": model._weights, "window": model._window, "factors": model.width_factors_}


def _refit_windows(model: Any, state: State) -> None:
    model.set_params(bandwidth=state["bandwidth_"])
    window = np.asarray(state["window"]) if "window" in state else None
    model._fit(state["X"], state["sample_weight"], window, state.get("factors"))


def _refit_balls(model: Any, state: State) -> None:
    quanta = state.get("quanta", np.zeros(1))
    model.set_params(n_neighbors=state["n_neighbors_"])._fit(state["X"], state["sample_weight"], quanta)


def _classifier_data(model: Any) -> State:
    labels = np.column_stack([codes.values for codes in model._labels.codes])
    return _weighted_data(model, model._labels.weights) | {"labels": labels}


def _refit_classifier(model: Any, state: State) -> None:
    classes = state["classes_"] if isinstance(state["classes_"], list) else [state["classes_"]]
    outputs = [names[labels] for names, labels in zip(classes, state["labels"].T, strict=True)]
    y, weights = np.column_stack(outputs) if len(outputs) > 1 else outputs[0], state["sample_weight"]
    model.set_params(**state["fitted_with"])._fit(
        state["X"], y, state["classes_"], None if weights is None or (weights == 1).all() else weights
    )
    _note_scaling(model, state)


def _refit_neighbors(model: Any, state: State) -> None:
    model.set_params(**state["fitted_with"]).fit(
        state["X"], *(state[key] for key in ("y", "sample_weight") if key in state)
    )
    _note_scaling(model, state)


def _named(*keys: str) -> Callable[[Any], State]:
    """The arguments of the fit, from an estimator that keeps them."""
    return lambda model: dict(zip(keys, model._training, strict=True))


def _refit_with(parameter: str) -> Callable[[Any, State], object]:
    """Fit with the value that was chosen for a parameter."""

    def refit(model: Any, state: State) -> None:
        model.set_params(**{parameter: state[f"{parameter}_"]}).fit(state["X"], state.get("y"), state["sample_weight"])

    return refit


def _refit_histogram(model: Any, state: State) -> None:
    corners = np.column_stack([edges[bins] for edges, bins in zip(state["edges_"], state["bins_"].T, strict=True)])
    model.set_params(bins=state["edges_"]).fit(corners, sample_weight=state["shares_"])


def _restore_bayes(model: Any, state: State) -> None:
    model._loss = state["loss"]


def _restore_selection(model: Any, state: State) -> None:
    model.cv_results_ = model.curve_.as_table()


def _restore_prototypes(model: Any, state: State) -> None:
    model._place_prototypes(np.searchsorted(model.classes_, model.prototype_labels_), state["centre"])


def _table_data(model: Any) -> State:
    return {"prototypes": model.estimator_} if model.training_ is None else model.training_._asdict()


def _restore_table_classifier(model: Any, state: State) -> None:
    from vicinal.study.classifier import Training

    if "prototypes" in state:
        model.training_, model.estimator_ = None, state["prototypes"]
    else:
        model.training_, images = (
            Training(state["points"], state["labels"], state["lines"]),
            model.map_.apply(state["points"]),
        )
        model.estimator_ = model.make_rule(model.choice_["n_neighbors"], images.shape[1]).fit(images, state["labels"])


_WEIGHTED, _LABELLED = _named("X", "sample_weight"), _named("X", "y", "sample_weight")
_SELECTION = "n_neighbors_ weights_ metric_ scaling_ best_params_ best_score_ error_ curve_ classes_ map_ estimator_"
_TABLE = "target_ classes_ choice_ error_ baseline_error_ n_rows_ reach_ remarks_ encoder_ map_"
_MIXTURE = "weights_ means_ covariances_ precisions_ precisions_cholesky_ converged_ n_iter_ lower_bound_"
_PCA = "components_ mean_ explained_variance_ explained_variance_ratio_ singular_values_ n_components_ noise_variance_"

RECIPES = {
    "Index": Recipe("vicinal.search", _index_state, _restore_index),
    "NearestNeighbors": _estimator("vicinal.classify", "", _neighbors_data, _refit_neighbors),
    "KNeighborsClassifier": _estimator("vicinal.classify", "classes_", _classifier_data, _refit_classifier),
    "KNeighborsRegressor": _estimator("vicinal.classify", "", _regressor_data, _refit_neighbors),
    "RadiusNeighborsClassifier": _estimator(
        "vicinal.classify", "classes_ outlier_label_", _classifier_data, _refit_classifier
    ),
    "RadiusNeighborsRegressor": _estimator("vicinal.classify", "", _regressor_data, _refit_neighbors),
    "KNeighborsTransformer": _estimator("vicinal.classify", "", _neighbors_data, _refit_neighbors),
    "RadiusNeighborsTransformer": _estimator("vicinal.classify", "", _neighbors_data, _refit_neighbors),
    "csr_array": _record("scipy.sparse", "data indices indptr shape")._replace(restore=_restore_sparse),
    "KernelDensity": _estimator("vicinal.density", "bandwidth_", _window_data, _refit_windows),
    "neighbors.KernelDensity": _estimator("vicinal.neighbors", "bandwidth_", _window_data, _refit_windows),
    "KNeighborsDensity": _estimator(
        "vicinal.density", "n_neighbors_", lambda it: _WEIGHTED(it) | {"quanta": it._quanta}, _refit_balls
    ),
    "HistogramDensity": _estimator("vicinal.density", "edges_ bins_ shares_", rebuild=_refit_histogram),
    "ParzenClassifier": _estimator(
        "vicinal.density", "bandwidth_ bandwidths_ loo_errors_", _LABELLED, _refit_with("bandwidth")
    ),
    "BayesClassifier": _estimator(
        "vicinal.density", "classes_ priors_ densities_", lambda it: {"loss": it._loss}, _restore_bayes
    ),
    "KNeighborsClassifierCV": _estimator("vicinal.selection", _SELECTION, rebuild=_restore_selection),
    "PrototypeClassifier": _estimator(
        "vicinal.editing",
        "classes_ prototypes_ prototype_labels_ components_",
        lambda it: {"centre": it._centre},
        _restore_prototypes,
    ),
    "PrototypeSelector": _estimator("vicinal.editing", "sample_indices_"),
    "TableClassifier": _estimator("vicinal.study", _TABLE, _table_data, _restore_table_classifier),
    "TableEncoder": _record("vicinal.tables", "columns medians centres units has_names missing blank_marks rare_codes"),
    "Column": _record("vicinal.tables", "name kind style unit categories n_missing"),
    "LinearMap": _record("vicinal.scaling", "centre units matrix"),
    "ErrorCurve": _record("vicinal.selection", "spaces weights n_neighbors errors scoring"),
    "SamworthWeights": _record("vicinal.selection", "dimensions"),
    "Pipeline": _record("sklearn.pipeline", "steps"),
    "StandardScaler": _estimator("sklearn.preprocessing", "mean_ scale_ var_ n_samples_seen_"),
    "RobustScaler": _estimator("sklearn.preprocessing", "center_ scale_"),
    "MinMaxScaler": _estimator("sklearn.preprocessing", "min_ scale_ data_min_ data_max_ data_range_ n_samples_seen_"),
    "PCA": _estimator("sklearn.decomposition", _PCA),
    "GaussianMixture": _estimator("sklearn.mixture", _MIXTURE),
}
