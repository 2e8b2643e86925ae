import os
from pathlib import Path

import numpy as np
import pytest

DATA_FOLDER = Path(os.environ.get("VICINAL_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def _real_file(name):
    if not (DATA_FOLDER / name).exists():
        pytest.skip(f"{name} is not in {DATA_FOLDER}; set VICINAL_DATA to the folder that holds it")
    return DATA_FOLDER / name


@pytest.fixture(scope="session")
def table_file():
    """The path of a real table, by name."""
    return lambda name: _real_file(f"files/{name}")


@pytest.fixture(scope="session")
def real_table():
    """A real problem's table as a Polars frame, by name."""
    import polars as pl

    return lambda name: pl.read_csv(_real_file(f"tables/{name}.csv"), infer_schema_length=None)


@pytest.fixture(scope="session")
def dataset():
    """Load a real data set by name, as a dict of arrays. Most state no licence, so they live outside the checkout."""

    def load(name):
        with np.load(_real_file(f"{name}.npz")) as arrays:
            return dict(arrays)

    return load
