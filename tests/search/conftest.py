import warnings

import pytest

from vicinal.search.engine import Engine


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture
def measured_pairs(monkeypatch):
    """The number of pairs in each call for exact distances."""
    counts, measured = [], Engine.measured

    def counting(engine, queries, pairs, count):
        counts.append(count)
        return measured(engine, queries, pairs, count)

    monkeypatch.setattr(Engine, "measured", counting)
    return counts
