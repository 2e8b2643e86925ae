import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from vicinal import KNeighborsClassifier, compare_editing, plot, select_prototypes


def test_cells_show_the_decisions_of_the_kept_rows():
    X, y = make_moons(120, noise=0.2, random_state=0)
    kept, (before, after) = select_prototypes(X, y, "hart"), Figure().subplots(1, 2)
    assert plot.cells(X, y, ax=before) is before
    polygons = plot.cells(X, y, kept, ax=after).collections[0]
    assert (before.get_xlim(), before.get_ylim()) == (after.get_xlim(), after.get_ylim())
    centres = np.array([path.vertices.mean(axis=0) for path in polygons.get_paths()])
    decisions = KNeighborsClassifier(1).fit(X[kept], y[kept]).predict(centres)
    color_of_class = before.collections[0].get_facecolor()[[y.argmin(), y.argmax()]]
    assert np.array_equal(polygons.get_facecolor(), color_of_class[decisions])
    assert not np.array_equal(*color_of_class)


def test_cells_may_keep_no_row():
    ax = plot.cells([[0, 0], [1, 1]], [0, 1], [], ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_title() == "0 of 2 rows kept"


def test_names_stay_text():
    names = ["$\\nonsense$", "_hidden"]
    ax = plot.cells(pd.DataFrame([[0, 0], [1, 1]], columns=names), names, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [ax.get_xlabel(), ax.get_ylabel()] == names


def test_tradeoff_draws_what_was_measured():
    X, y = make_moons(400, noise=0.2, random_state=0)
    results = compare_editing(X[::2], y[::2], X[1::2], y[1::2], ["fcnn"], keep=[0.1, 4])
    kept = select_prototypes(X[::2], y[::2], "fcnn")
    accuracy = KNeighborsClassifier(1).fit(X[::2][kept], y[::2][kept]).score(X[1::2], y[1::2])
    full, condensed, learnt = plot.tradeoff(results, ax=Figure().subplots()).lines
    assert full.get_ydata()[0] == KNeighborsClassifier(1).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert condensed.get_xydata().tolist() == [[len(kept) / 200, accuracy]]
    assert list(learnt.get_xdata()) == [0.02, 0.1]
