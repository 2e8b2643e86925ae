import io
import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from vicinal import HistogramDensity, KernelDensity, KNeighborsClassifier, KNeighborsDensity, ParzenClassifier, plot

X = np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("kind", [KernelDensity, KNeighborsDensity])
def test_a_curve_is_the_density(ax, kind):
    model = kind().fit(X[:, :1])
    assert plot.density(model, X[:, :1], ax=ax, limits=(-1, 2)) is ax
    x, height = ax.lines[0].get_data()
    assert_allclose(height, np.exp(model.score_samples(x[:, None])))
    assert ax.get_xlim() == (-1, 2) and len(ax.lines[1].get_xdata()) == 60


def test_a_histogram_s_outline_has_area_one(ax):
    x, height = plot.density(HistogramDensity().fit(X[:, :1]), ax=ax).lines[0].get_data()
    assert np.trapezoid(height, x) == pytest.approx(1)


@pytest.mark.parametrize("kind", [HistogramDensity, KernelDensity])
def test_the_first_column_runs_across(ax, kind):
    plot.density(kind().fit(X + np.array([100, 0])), ax=ax)
    assert 90 < ax.get_xlim()[0] < 100 and -10 < ax.get_ylim()[0] < 0 and len(ax.collections) == 1


def test_regions_follow_the_classifier_and_names_stay_text(ax):
    table, y = pd.DataFrame(X, columns=["$a_$", "b"]), np.where(X[:, 0] > 0, "$^$", "_low")
    plot.decision_regions(ParzenClassifier(0.3).fit(table, y), table, y, ax=ax, points=20)
    codes = ax.collections[0].get_array()
    assert (codes[:, 0] == 1).all() and (codes[:, -1] == 0).all()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$^$", "_low"] and ax.get_xlabel() == "$a_$"
    ax.figure.draw_without_rendering()  # as mathematics, the names would raise


@pytest.mark.parametrize("kind", [HistogramDensity, KernelDensity])
def test_a_map_has_north_up_true_proportions_and_a_colour_bar(ax, kind):
    table = pd.DataFrame(X * [1, 3] + [60, 10], columns=["latitude", "longitude"])
    plot.density(kind().fit(table), table, ax=ax)
    assert (ax.get_xlabel(), ax.child_axes[0].get_ylabel()) == ("longitude", "density") and ax.get_ylim()[0] > 50
    assert ax.get_aspect() == pytest.approx(2, rel=0.05)
    assert_allclose(ax.lines[0].get_xdata(), table["longitude"])


def test_a_legend_covers_no_data(ax):
    plot.decision_regions(KNeighborsClassifier(1).fit(X, y := np.arange(60) % 12), X, y, ax=ax, points=5)
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_three_columns_are_refused(ax):
    with pytest.raises(ValueError, match="one or two columns"):
        plot.density(KernelDensity(bandwidth=1).fit(np.eye(3)), ax=ax)


def test_names_with_control_characters_give_valid_svg():
    X = pd.DataFrame({"$a\x07$": [0, 1, 5, 6], "b": [0, 1, 4, 7]})
    y, figure, file = ["\x1b[2J", "\x1b[2J", "$x^$", "$x^$"], Figure(), io.BytesIO()
    plot.decision_regions(KNeighborsClassifier(1).fit(X, y), X, y, ax=figure.add_subplot(), points=5)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    assert {r"$a\x07$", r"\x1b[2J", "$x^$"} <= set(ET.fromstring(file.getvalue()).itertext())
