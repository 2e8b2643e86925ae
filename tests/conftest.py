import os
from pathlib import Path

import numpy as np
import pytest

DATA_FOLDER = Path(os.environ.get("VICINAL_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


@pytest.fixture(scope="session")
def dataset():
    """Load a real data set by name, as a dict of arrays. Most state no licence, so they live outside the checkout."""

    def load(name):
        path = DATA_FOLDER / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{path.name} is not in {DATA_FOLDER}; set VICINAL_DATA to the folder that holds it")
        with np.load(path) as arrays:
            return dict(arrays)

    return load
