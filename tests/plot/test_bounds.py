"""The pictures show the numbers of their results."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from vicinal import KNeighborsClassifierCV, bayes_error, plot, suspect_labels, theory

X = np.random.default_rng(0).normal(size=(100, 2))
y = (X[:, 0] > 0) ^ (np.arange(100) < 5)


def draw(function, *arguments):
    ax = Figure().subplots()
    assert function(*arguments, ax=ax) is ax
    ax.figure.draw_without_rendering()
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def test_bounds_against_the_bayes_error():
    least, most = draw(plot.error_bounds)["k = 9"]
    np.testing.assert_allclose(most, theory.knn_bound(least, 9))
    assert draw(plot.error_bounds, None, 10)["k = 1"].max() == pytest.approx(0.9)
    with pytest.raises(ValueError, match="Only k = 1"):
        plot.error_bounds([3], 10)


def test_error_against_k():
    model = KNeighborsClassifierCV(metric="euclidean", scaling=["none", "robust"]).fit(X, y)
    lines, curve = draw(plot.error_curve, model), model.curve_
    np.testing.assert_array_equal(
        lines[f"robust, euclidean, {model.weights_}"],
        [curve.n_neighbors, curve.errors[1, curve.weights.index(model.weights_)]],
    )


def test_evidence_for_the_bayes_error():
    found = bayes_error(X, y)
    lines = draw(plot.bayes_evidence, found)
    assert (lines["held-out error"][0, -1], lines["estimate"][0, 0]) == (found.best_error, found.estimate)


def test_scores_of_suspects():
    found = suspect_labels(X, y)
    ((_, scores),) = draw(plot.suspects, found).values()
    np.testing.assert_array_equal(scores[: len(found.rows)], found.scores[found.rows])
