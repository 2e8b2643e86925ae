"""A pytest plugin that runs scikit-learn's installed tests of its neighbour tools against ours.

    pytest -p scikit_learn_suite

It rebinds names for the whole process, so it runs apart from our own tests, which use scikit-learn as a peer. A test
function passes if none of its cases fails and at least one runs. The run fails if a function that is not listed below
fails, if a listed one passes or no longer exists, or if fewer than 90% pass.
"""

from collections import defaultdict
from importlib import import_module

import pytest

MODULES = {
    "neighbors": "neighbors kde graph neighbors_pipeline neighbors_tree kd_tree ball_tree lof",
    "cluster": "dbscan",
    "impute": "knn common",
}
# These test only what is private: heaps, sorts, base classes and the trees in float32.
PRIVATE = ("_heap", "simultaneous_sort", "64_subclass", "_numerical_consistency")
LEAST_SHARE = 0.9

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

_outcomes = defaultdict(set)


def pytest_load_initial_conftests(args):
    modules = (f"sklearn.{package}.tests.test_{name}" for package, names in MODULES.items() for name in names.split())
    args[:] = [*args, "--pyargs", *modules]


def pytest_configure():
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
    for item in items:
        # Reports name no file for tests outside the project, and two modules have a function of the same name.
        function = f"{item.path.stem}::{item.originalname}"
        item.user_properties.append(("function", function))
        if reason := EXCEPTIONS.get(function):
            # Some cases of a function may pass, so the verdict is on all of them together.
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))


def pytest_runtest_logreport(report):
    function = dict(report.user_properties)["function"]
    if report.failed or (report.skipped and hasattr(report, "wasxfail")):
        _outcomes[function].add("failed")
    elif report.when == "call" or report.skipped:
        _outcomes[function].add(report.outcome)


def judge(outcomes, is_whole=True):
    """The functions that pass, and what is wrong with the run besides its unexpected failures."""
    passed = {function for function, seen in outcomes.items() if "passed" in seen and "failed" not in seen}
    faults = [f"{function} passes, so take it off the list" for function in sorted(passed & EXCEPTIONS.keys())]
    if is_whole:
        faults += [f"{function} is listed but did not run" for function in sorted(EXCEPTIONS.keys() - outcomes.keys())]
        if len(passed) < LEAST_SHARE * len(outcomes):
            faults.append(f"fewer than {LEAST_SHARE:.0%} pass")
    return passed, faults


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and judge(_outcomes, not session.config.option.keyword)[1]:
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    passed, faults = judge(_outcomes, not config.option.keyword)
    terminalreporter.write_line(f"{len(passed)} of scikit-learn's {len(_outcomes)} test functions pass")
    for fault in faults:
        terminalreporter.write_line(fault, red=True)
