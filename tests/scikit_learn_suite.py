"""A pytest plugin that runs scikit-learn's installed tests of `sklearn.neighbors` against `vicinal.neighbors`.

    pytest -p scikit_learn_suite

It rebinds names for the whole process, so it runs apart from our own tests, which use scikit-learn as a peer. A test
function passes if none of its cases fails and at least one runs. The run fails if a function that is not listed below
fails, if a listed one passes or no longer exists, or if fewer than 90% pass.
"""

from collections import defaultdict
from importlib import import_module

import pytest

MODULES = ("test_neighbors", "test_kde", "test_graph", "test_neighbors_pipeline")
LEAST_SHARE = 0.9

EXCEPTIONS = {
    "test_auto_algorithm": "reads the private _fit_method",
    "test_neighbors_minkowski_semimetric_algo_warn": "reads the private _fit_method",
    "test_neighbors_minkowski_semimetric_algo_error": "expects trees to refuse p < 1, for which ours is exact",
    "test_neighbors_metrics": "expects kd_tree to refuse some metrics, for which ours is exact",
    "test_neighbors_validate_parameters": "expects haversine to fit 3 columns and fail later; we refuse them in fit",
    "test_radius_neighbors_sort_results": "expects an error for sorted indices without distances, which we return",
    "test_k_and_radius_neighbors_train_is_not_query": "expects radius lists by row; ours are always nearest first",
    "test_k_and_radius_neighbors_duplicates": "as above, and expects ties in another order than (distance, row)",
    "test_kernel_density_sampling": "expects four kernels to refuse sampling, which ours do",
}

_outcomes = defaultdict(set)


def pytest_load_initial_conftests(args):
    args[:] = [*args, "--pyargs", *(f"sklearn.neighbors.tests.{module}" for module in MODULES)]


def pytest_configure():
    # Imported before the rebinding, these keep scikit-learn's search, and stay a reference for our graphs.
    for consumer in ("sklearn.cluster", "sklearn.manifold"):
        import_module(consumer)
    ours, theirs = import_module("vicinal.neighbors"), import_module("sklearn.neighbors")
    for name in theirs.__all__:
        setattr(theirs, name, getattr(ours, name))
    # One test asks through this class whether an estimator takes a k or a radius.
    import_module("sklearn.neighbors._base").KNeighborsMixin = import_module(
        "vicinal.classify.neighbors"
    ).KNeighborsQueries


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXCEPTIONS.get(item.originalname):
            # Some cases of a function may pass, so the verdict is on all of them together.
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))


def pytest_runtest_logreport(report):
    function = report.nodeid.partition("[")[0].rpartition("::")[2]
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
