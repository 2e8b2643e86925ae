import warnings

import pytest

from search.watching import watch_pairs


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield


@pytest.fixture
def measured_pairs(monkeypatch):
    return watch_pairs(monkeypatch)
