"""Generated tables that nothing was tuned to. Each has its classes in the column "class"."""

import numpy as np
import polars as pl


def messy(n_rows: int) -> pl.DataFrame:
    """Skewed, heavy-tailed, repeated and sorted numbers, gaps, text, and one class that has nine rows in ten."""
    rng = np.random.default_rng(n_rows)
    labels = rng.choice(3, n_rows, p=[0.9, 0.07, 0.03])
    frame = pl.DataFrame(
        {
            "id": [f"R{number:07}" for number in rng.permutation(n_rows)],
            "skewed": rng.lognormal(labels, 1).round(3),
            "heavy": (rng.standard_t(1.5, n_rows) + 3 * (labels == 1)).round(3),
            "repeats": rng.poisson(1 + 2 * (labels == 2)),
            "gaps": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(labels).round(2)),
            "region": np.array(["north", "south", "far east"])[(labels + rng.geometric(0.7, n_rows)) % 3],
            "note": [f"seen by the gate at {number}" for number in rng.integers(n_rows, size=n_rows)],
            "class": np.array(["usual", "odd", "rare"])[labels],
        }
    )
    return frame.fill_nan(None).sort("skewed")


def many_classes(n_rows: int) -> pl.DataFrame:
    """300 overlapping classes of unequal sizes in four columns, sorted by class."""
    rng = np.random.default_rng(n_rows)
    labels = np.sort((300 * rng.random(n_rows) ** 2).astype(int))
    return _labelled(4 * rng.standard_normal((300, 4))[labels] + rng.standard_normal((n_rows, 4)), labels)


def wide(n_rows: int) -> pl.DataFrame:
    """5,000 skewed columns, of which 100 tell two classes apart."""
    rng = np.random.default_rng(n_rows)
    labels = rng.integers(2, size=n_rows)
    return _labelled(rng.lognormal(np.outer(labels, np.arange(5_000) < 100), 0.7), labels)


def _labelled(rows: np.ndarray, labels: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(rows.round(3), orient="row").with_columns(pl.Series("class", [f"c{each}" for each in labels]))
