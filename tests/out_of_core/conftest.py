import itertools

import dask.array as da
import numpy as np
import pytest

from vicinal._data import dask_rows, mapped


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    """Any map counts as large, and 16 kB makes a shard."""
    monkeypatch.setattr(mapped, "SMALL_BYTES", 0)
    for module in (mapped, dask_rows):
        monkeypatch.setattr(module, "SHARD_BYTES", 1 << 14)


@pytest.fixture
def on_disk(tmp_path):
    numbers = itertools.count()

    def store(array):
        np.save(path := tmp_path / f"{next(numbers)}.npy", array)
        return np.load(path, mmap_mode="r")

    return store


@pytest.fixture
def on_dask():
    """In uneven chunks: some empty, some of one row, and the columns split too."""

    def divide(array):
        n_rows, width = array.shape
        lengths = (0, 1, 2, 0, n_rows // 3, n_rows - n_rows // 3 - 3, 0)
        return da.from_array(array, chunks=(lengths, (1, width - 1) if width > 1 else (1,)))

    return divide


@pytest.fixture(params=["on_disk", "on_dask"])
def far(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
