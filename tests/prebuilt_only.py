"""A pytest plugin under which a test fails if it compiles a kernel. The package must be installed from a wheel.

    pytest -p prebuilt_only tests/test_manual.py

It needs a process of its own, in which no other test has compiled anything yet. That has one thread, so that the way
through a search depends neither on the cores nor on a race.
"""

import os

import pytest
from numba import config
from numba.core import event
from threadpoolctl import threadpool_limits

from vicinal._runtime import cache, levels

os.environ |= dict.fromkeys(["LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
threadpool_limits(1)  # for the libraries that are loaded already


@pytest.fixture(autouse=True)
def nothing_compiles(tmp_path_factory, monkeypatch):
    if levels.LEVEL is None:
        yield  # No wheel has kernels for this processor.
        return
    assert levels.LEVEL.name in cache.prebuilt_contents(), f"{cache.KERNEL_FOLDER} did not come from a wheel"
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
    with event.install_recorder("numba:compile") as recorder:
        yield
    started = [each.data for _, each in recorder.buffer if each.is_start]
    missing = [f"{each['dispatcher'].__name__}{each['args']}" for each in started if _is_kernel(each["dispatcher"])]
    if missing:
        advice = "Add a call that needs each of these to _ordinary in src/vicinal/_ahead/calls.py:"
        pytest.fail("\n".join(["The wheel lacks kernels. " + advice, *missing]), pytrace=False)


def _is_kernel(dispatcher):
    return dispatcher.targetoptions.get("nogil") and dispatcher.__module__.startswith("vicinal.")
