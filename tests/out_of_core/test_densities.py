import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vicinal import KernelDensity
from vicinal._data.mapped import MappedRows

X = np.random.default_rng(0).standard_t(2, (3000, 2))


@pytest.mark.parametrize("adaptive", ["auto", True])
@pytest.mark.parametrize("place", ["on_disk", "on_dask"])
def test_windows_adapt_without_reading_all_rows_at_once(place, adaptive, request, monkeypatch):
    monkeypatch.setattr(MappedRows, "whole", None)
    rows = request.getfixturevalue(place)(X)
    ours, local = (KernelDensity(adaptive=adaptive).fit(each) for each in (rows, X))
    assert_allclose(ours.width_factors_, local.width_factors_, rtol=1e-3)
    assert_allclose(ours.score_samples(X[:50]), local.score_samples(X[:50]), atol=1e-3)


def test_a_shard_tells_dask_its_size():
    assert sys.getsizeof(KernelDensity(bandwidth=1.0).fit(X)._mixture) >= X.nbytes
