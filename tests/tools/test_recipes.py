"""The switching page's recipes for other libraries give what those give alone."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_classification

PAGE = (Path(__file__).parents[2] / "docs" / "guide" / "switching.md").read_text(encoding="utf-8")
X, y = make_classification(300, 6, weights=[0.8], flip_y=0.1, random_state=0)


def follow(marker, **names):
    (recipe,) = (block for block in re.findall(r"```py\w*\n(.*?)```", PAGE, re.DOTALL) if marker in block)
    exec(recipe, names)
    return names


def test_smote_and_its_kin():
    samplers = pytest.importorskip("imblearn.over_sampling")
    from vicinal import NearestNeighbors

    np.testing.assert_equal(follow("SMOTE", X=X, y=y)["resampled"], samplers.SMOTE(random_state=0).fit_resample(X, y))
    both = {"k_neighbors": NearestNeighbors(n_neighbors=6), "m_neighbors": NearestNeighbors(n_neighbors=11)}
    for name, options in {
        "ADASYN": {"n_neighbors": both["k_neighbors"]},
        "BorderlineSMOTE": both,
        "SVMSMOTE": both,
    }.items():
        kind = getattr(samplers, name)
        np.testing.assert_equal(*(kind(random_state=0, **each).fit_resample(X, y) for each in (options, {})))


def test_cleanlab():
    theirs = pytest.importorskip("cleanlab.outlier").OutOfDistribution()
    theirs.fit(features=X[:200], verbose=False)
    # Its unit comes from the first rows that it sees.
    ratios = np.log(follow("cleanlab", X=X[:200], queries=X[200:])["scores"]) / np.log(theirs.score(features=X[200:]))
    np.testing.assert_allclose(ratios, ratios[0])


def test_scanpy():
    scanpy = pytest.importorskip("scanpy")
    ours, theirs = scanpy.AnnData(X), scanpy.AnnData(X)
    follow("scanpy", adata=ours)
    scanpy.pp.neighbors(theirs, transformer="sklearn")
    np.testing.assert_allclose(*(each.obsp["connectivities"].toarray() for each in (ours, theirs)), atol=1e-5)
