from pathlib import Path

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
RAIN = (RANDOM.exponential(6, 800) * (RANDOM.random(800) < 0.5)).round(1)
COUNTS = RANDOM.lognormal(4, 2.5, 800).round()


def curve(run, values, *options):
    Path("t.csv").write_text("x\n" + "\n".join(map(str, values)))
    result = run("density", "t.csv", "--grid", 2000, *options)
    return result.frame["x"].to_numpy(), result.frame["density"].to_numpy(), result.err


@pytest.mark.parametrize("method", ["parzen", "histogram"])
def test_a_column_that_is_never_negative_has_no_mass_below_zero(run, method):
    x, density, remarks = curve(run, RAIN, "--method", method)
    assert x[0] == 0 and np.trapezoid(density, x) == pytest.approx(1, abs=0.02) and "below 0" in remarks
    assert curve(run, RAIN, "--method", method, "--bounds", "none")[0][0] < 0


def test_no_bound_is_inferred_out_of_reach_or_with_negative_values(run):
    assert all("below 0" not in curve(run, values)[2] for values in (RAIN + 1000, RAIN - 1))


def test_given_bounds_hold_all_the_mass(run):
    x, density, _ = curve(run, RANDOM.uniform(-1, 1, 300), "--bounds=-1:1")
    assert (x[0], x[-1]) == (-1, 1) and np.trapezoid(density, x) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("values", [COUNTS, COUNTS + 0.5], ids=["zeros", "positive"])
def test_on_logarithms_densities_stay_in_the_units_of_the_column(run, values):
    x, density, _ = curve(run, values, "--log")
    assert x[0] >= 0 and np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(run("density", "t.csv", "--log").frame["density"], np.interp(values, x, density), 0.02)
    assert run("density", "t.csv", "--log", "-o", "t.svg").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--log", "Logarithms need values above 0"),
        ("--bounds 0:", "outside its bounds"),
        ("--bounds 0", "takes LOW:HIGH"),
        ("--bounds :9 --method knn", "takes no bounds"),
    ],
)
def test_what_cannot_be_bounded_or_logged_is_refused(run, options, message):
    Path("t.csv").write_text("x\n-1.5\n2.5\n3.5\n")
    assert message in run("density", "t.csv", *options.split()).err


def test_dates_are_drawn_as_dates(run):
    days = np.datetime64("2012-01-01") + np.random.default_rng(0).integers(0, 1500, 100)
    Path("t.csv").write_text("\n".join(["day", *map(str, days)]))
    assert run("density", "t.csv", "-o", "d.svg").status == 0
    assert ">2014<" in Path("d.svg").read_text() and ">16000<" not in Path("d.svg").read_text()
