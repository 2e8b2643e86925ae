"""A pytest plugin that runs scikit-learn's installed tests of its neighbour tools against ours.

    pytest -p scikit_learn_suite

It rebinds names for the whole process, so it runs apart from our own tests, which use scikit-learn as a peer.
`peer_suite.py` gives the verdict.
"""

from importlib import import_module

import pytest

from peer_suite import Verdict

MODULES = {
    "neighbors": "neighbors kde graph neighbors_pipeline neighbors_tree kd_tree ball_tree lof",
    "cluster": "dbscan",
    "impute": "knn common",
}
# These test only what is private: heaps, sorts, base classes and the trees in float32.
PRIVATE = ("_heap", "simultaneous_sort", "64_subclass", "_numerical_consistency")

_PRIVATE = "reads the private _fit_method"
EXCEPTIONS = {
    "test_neighbors::test_auto_algorithm": _PRIVATE,
    "test_neighbors::test_neighbors_minkowski_semimetric_algo_warn": _PRIVATE,
    "test_neighbors::test_neighbors_minkowski_semimetric_algo_error": "trees must refuse p < 1; ours is exact for it",
    "test_neighbors::test_neighbors_metrics": "kd_tree must refuse some metrics; ours is exact for them",
    "test_neighbors::test_neighbors_validate_parameters": "haversine must fit 3 columns and fail later; our fit fails",
    "test_neighbors::test_radius_neighbors_sort_results": "sorted indices must need distances; ours do not",
    "test_neighbors::test_k_and_radius_neighbors_train_is_not_query": "radius lists by row; ours are nearest first",
    "test_neighbors::test_k_and_radius_neighbors_duplicates": "the same, and ties in no order; ours go by row",
    "test_kde::test_kernel_density_sampling": "four kernels must refuse to sample; ours sample",
    "test_lof::test_lof_error_n_neighbors_too_large": "asks for its wording of three errors that we also raise",
}

# Two modules have a function of the same name.
VERDICT = Verdict("scikit-learn", EXCEPTIONS, lambda item: f"{item.path.stem}::{item.originalname}")


def pytest_load_initial_conftests(args):
    modules = (f"sklearn.{package}.tests.test_{name}" for package, names in MODULES.items() for name in names.split())
    args[:] = [*args, "--pyargs", *modules]


def pytest_configure(config):
    config.pluginmanager.register(VERDICT)
    # Imported before the rebinding, these keep scikit-learn's search, and stay a reference for our graphs.
    for consumer in ("sklearn.cluster", "sklearn.manifold"):
        import_module(consumer)
    ours, theirs = import_module("vicinal.neighbors"), import_module("sklearn.neighbors")
    for name in theirs.__all__:
        setattr(theirs, name, getattr(ours, name))
    # The tests of the trees import them from private modules, and also under the names of their bases.
    for module, name in {"_kd_tree": "KDTree", "_ball_tree": "BallTree"}.items():
        vars(import_module(f"sklearn.neighbors.{module}")).update(
            dict.fromkeys([name, f"{name}64"], getattr(ours, name))
        )
    for module, name in {"cluster": "DBSCAN", "cluster._dbscan": "DBSCAN", "impute": "KNNImputer"}.items():
        setattr(import_module(f"sklearn.{module}"), name, getattr(import_module("vicinal"), name))


def _is_about_ours(item):
    """Some functions also run for the other imputers, or for the trees in float32."""
    if item.path.stem == "test_common":
        return "KNNImputer" in item.name
    return not item.originalname.endswith(PRIVATE) and "Tree32" not in item.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(_is_about_ours, items)
