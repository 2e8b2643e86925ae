"""A pytest plugin that runs SciPy's installed tests of its k-d trees against `vicinal.spatial`.

    pytest -p scipy_suite

`peer_suite.py` gives the verdict.
"""

from importlib import import_module
from unittest import mock

import pytest

from peer_suite import Verdict

# These test the rest of SciPy's module, and never make a tree.
UNRELATED = ("Test_rectangle", "test_distance_")
EXCEPTIONS = {
    "test_kdtree_weights": "calls the private _build_weights",
    "test_kdtree_comparisons": "needs the classes of nodes as attributes of KDTree",
    "test_kdtree_tree_access": "the same, and reads the private _node",
    "test_query_pairs_eps": "eps must add pairs that are beyond the radius by rounding; ours is exact",
    "test_ckdtree_parallel": "workers=-1 must fail if os.cpu_count() does; ours asks joblib",
}


def pytest_load_initial_conftests(early_config, args):
    early_config.known_args_namespace.noconftest = True
    args[:] = [*args, "--noconftest", "--pyargs", "scipy.spatial.tests.test_kdtree"]


def pytest_configure(config):
    for marker in ("fail_slow", "thread_unsafe"):
        config.addinivalue_line("markers", f"{marker}: SciPy's own")
    config.pluginmanager.register(Verdict("SciPy", EXCEPTIONS, lambda item: item.function.__qualname__))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Only the tests' module gets our names. The attribute `tree` needs SciPy's."""
    ours = import_module("vicinal.spatial")
    with mock.patch.multiple("scipy.spatial", KDTree=ours.KDTree, cKDTree=ours.cKDTree):
        return (yield)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.function.__qualname__.startswith(UNRELATED)]
