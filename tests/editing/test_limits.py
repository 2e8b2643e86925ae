"""What Voronoi editing refuses, and that it does so before the long work."""

import numpy as np
import pytest

from vicinal import select_prototypes
from vicinal.editing import select, voronoi


@pytest.mark.parametrize("width", [4, 5, 8])
def test_one_row_too_many_is_refused_before_sorting(width, monkeypatch):
    monkeypatch.delattr(select, "distinct")
    X = np.random.default_rng(0).normal(size=(voronoi.MOST_ROWS[width] + 1, width))
    with pytest.raises(ValueError, match=f"In {width} dimensions .* X has {len(X):,}"):
        select_prototypes(X, np.arange(len(X)) % 2, "voronoi")


def test_copies_do_not_count_against_the_limit():
    X = np.random.default_rng(0).normal(size=(12, 8))
    assert len(select_prototypes(np.tile(X, (100, 1)), np.arange(1200) % 2, "voronoi")) == 1200


def test_a_helix_is_refused_and_a_thick_one_is_not():
    rng = np.random.default_rng(0)
    turns = 6 * rng.random(40_000)
    X, y = np.column_stack([np.cos(turns), np.sin(turns), turns]), turns > 3
    with pytest.raises(ValueError, match="along curves"):
        select_prototypes(X, y, "voronoi")
    assert len(select_prototypes(rng.normal(X[:4000], 0.02), y[:4000], "voronoi"))


def test_a_curve_is_refused_however_few_rows_its_dimension_allows(monkeypatch):
    monkeypatch.setattr(voronoi, "_TRIAL_FACETS", 10_000)
    angles = np.outer(np.random.default_rng(0).uniform(0, 6, voronoi.MOST_ROWS[8]), [1, 2, 3, 4])
    with pytest.raises(ValueError, match="along curves"):
        select_prototypes(np.hstack([np.cos(angles), np.sin(angles)]), angles[:, 0] > 3, "voronoi")
