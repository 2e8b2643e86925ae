"""The promised error is the error on new rows, whatever ties the training rows together."""

import json

import numpy as np
import polars as pl
import pytest

from vicinal import TableClassifier, TableRegressor, load, save, study_table
from vicinal.report.answers import best_model
from vicinal.study import Predictor
from vicinal.tables import TableError

QUICK = {"scaling": "standard", "metric": "euclidean"}


def frame(rows, **more):
    return pl.DataFrame({**{f"x{at}": column for at, column in enumerate(rows.T)}, **more})


def shuffled(table):
    return table.sample(fraction=1, shuffle=True, seed=0)


def visits(seed=0, n_subjects=150, n_visits=5, noise=0.5):
    """The class belongs to the subject, and no column tells it."""
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(n_subjects), n_visits)
    rows = rng.normal(size=(n_subjects, 6))[subjects] + noise * rng.normal(size=(len(subjects), 6))
    return frame(rows, q=subjects, y=rng.integers(0, 2, n_subjects)[subjects])


def drifting(n_rows=1500):
    """The border between the classes makes half a turn."""
    rows, angles = np.random.default_rng(0).normal(size=(n_rows, 2)), np.linspace(0, np.pi, n_rows)
    return frame(rows, y=rows[:, 0] * np.cos(angles) + rows[:, 1] * np.sin(angles) > 0)


@pytest.mark.parametrize(("name", "ignore"), [("id", []), ("nr", []), ("Subject", []), ("id", ["id"]), ("q", [])])
def test_patients_are_found_and_held_out_whole(real_table, name, ignore):
    table = real_table("pbcseq")
    is_known, table = table["id"] % 3 > 0, table.rename({"id": name})
    model = TableClassifier(ignore=ignore, **QUICK).fit(table.filter(is_known), "status")
    predictor = Predictor(model)
    predictor(table.filter(~is_known))
    assert (model.group_, model.figures()["columns"][name]) == (name, "group")
    assert model.error_ == pytest.approx(predictor.error, abs=0.08)
    assert model.hopeful_error_ < model.error_ - 0.08
    assert predictor.n_unsupported < 0.02 * predictor.n_rows


@pytest.mark.parametrize(
    ("name", "target"), [("insteval", "dept"), ("ames", "MS_Zoning"), ("sacramento", "city"), ("lending", "Class")]
)
def test_a_plain_category_stays_a_column(real_table, name, target):
    assert TableClassifier(1, **QUICK).fit(real_table(name).head(3000), target).group_ is None


@pytest.mark.parametrize("codes", [pl.col("q"), pl.format("P{}", "q"), pl.col("q") * 7919 % 100_003])
@pytest.mark.parametrize("sizes", [(150, 5), (400, 2), (25, 30)])
def test_groups_are_found_whatever_their_codes_sizes_and_order(codes, sizes):
    model = TableClassifier(**QUICK).fit(shuffled(visits(0, *sizes).with_columns(q=codes)), "y")
    assert (model.group_, model.figures()["columns"]["q"]) == ("q", "group")
    assert model.error_ > 0.3


def test_the_top_card_tells_of_groups_and_none_turns_them_off(tmp_path):
    save(TableClassifier(**QUICK).fit(visits(), "y"), tmp_path / "model")
    model = load(tmp_path / "model")
    assert 'same "q"' in best_model(model).detail
    assert f"hopeful {model.hopeful_error_:.1%}" in best_model(model).detail
    off = TableClassifier(group="none", **QUICK).fit(visits(), "y")
    assert (off.group_, off.hopeful_error_) == (None, None)
    assert off.error_ < 0.25


def test_every_figure_of_a_study_honours_groups():
    figures = json.loads(json.dumps(study_table(visits(noise=0.4), "y", group="q").figures()))
    errors = [figures["error"], figures["bayes_error"]["upper"], *figures["learning_curve"]["error"]]
    assert min(errors + [each["error"] for each in figures["editing"]]) > 0.33
    assert TableClassifier(group="q", keep=0.2).fit(visits(noise=0.4), "y").error_ > 0.33


def test_near_copies_are_held_out_together_unless_groups_are_off():
    table = visits(n_visits=3, noise=1e-3).drop("q")
    model = TableClassifier(**QUICK).fit(table, "y")
    assert (model.n_copies_, model.hopeful_error_) == (300, 0)
    assert model.error_ > 0.38
    assert "near-copies (300 rows)" in best_model(model).detail
    assert TableClassifier(group="none", **QUICK).fit(table, "y").error_ == 0


@pytest.mark.parametrize("has_dates", [False, True])
def test_the_error_on_later_rows_is_stated_unasked(has_dates):
    table = drifting()
    if has_dates:
        table = shuffled(table.with_columns(day=np.datetime64("2020-01-01") + np.arange(1500)))
    model = TableClassifier(**QUICK).fit(table, "y")
    assert model.time_ == ("day" if has_dates else None)
    assert model.later_error_ > model.error_ + 0.1
    assert f"gives {model.later_error_:.1%}" in best_model(model).detail


def test_a_given_time_makes_the_error_that_of_a_forecast():
    table = drifting().with_row_index("t")
    model = TableClassifier(1, time="t", ignore=["t"], **QUICK).fit(shuffled(table), "y")
    points, y = model.map_.apply(model.encoder_.transform(table)), table["y"].to_numpy()
    rule = model.make_rule(1, 2).fit(points[:1000], y[:1000])
    assert model.error_ == pytest.approx(1 - rule.score(points[1000:], y[1000:]))
    assert model.hopeful_error_ < model.error_ - 0.1


@pytest.mark.parametrize(("trend", "kind"), [(0.02, "number"), (0, "time")])
def test_a_given_time_is_a_coordinate_if_that_forecasts_better(trend, kind):
    rng, times = np.random.default_rng(0), np.arange(600)
    rows = rng.normal(size=(600, 2))
    table = frame(rows, t=times, y=np.sin(3 * rows[:, 0]) + trend * times)
    assert TableRegressor(time="t", **QUICK).fit(table, "y").figures()["columns"]["t"] == kind
    assert TableRegressor(time="t", ignore=["t"], **QUICK).fit(table, "y").figures()["columns"]["t"] == "time"
    assert TableRegressor(time="t", **QUICK).fit(table.select("t", "y"), "y").figures()["columns"]["t"] == "number"


@pytest.mark.parametrize("options", [QUICK, {"rule": "learned"}])
def test_errors_and_intervals_of_numbers_hold_on_new_groups(options):
    def subjects(seed, count):
        effects = np.random.default_rng(seed + 9).normal(size=count).repeat(5)
        return visits(seed, count).with_columns(y=pl.col("x0") / 2 + effects)

    model, new = TableRegressor(**options).fit(shuffled(subjects(0, 200)), "y"), subjects(1, 600)
    predictor = Predictor(model)
    predictor(new)
    assert model.group_ == "q" and model.hopeful_error_ < 0.95 * model.error_
    assert model.error_ == pytest.approx(predictor.error, rel=0.15)
    assert predictor.n_wrong / predictor.n_scored == pytest.approx(0.1, abs=0.05)


def test_near_copies_and_later_rows_are_found_for_numbers():
    copied = visits(n_visits=3, noise=1e-3).with_columns(y=(pl.col("q") * 1.7).sin()).drop("q")
    model = TableRegressor(**QUICK).fit(shuffled(copied), "y")
    assert model.n_copies_ == 300 and model.r2_ < 0.1
    rows = np.random.default_rng(0).normal(size=(900, 2))
    model = TableRegressor(**QUICK).fit(table := frame(rows, y=rows[:, 0] * np.linspace(0, 3, 900)), "y")
    assert model.later_error_ > 1.3 * model.error_ and "If the rows are in order of time" in best_model(model).detail
    assert TableRegressor(**QUICK).fit(table.sort("y"), "y").later_error_ is None


@pytest.mark.parametrize(("name", "target"), [("ames", "Sale_Price"), ("sacramento", "price"), ("credit", "Amount")])
def test_a_plain_category_stays_a_column_for_numbers(real_table, name, target):
    assert TableRegressor(1, **QUICK).fit(real_table(name).head(3000), target).group_ is None


def test_a_forecast_never_knows_the_group_that_it_is_asked_about():
    table = visits(noise=0.3).with_columns(visit=np.tile(np.arange(5), 150))
    assert TableClassifier(group="q", time="visit", **QUICK).fit(table, "y").error_ > 0.38


def test_an_order_that_is_not_one_of_time_is_not_remarked_on():
    table = shuffled(drifting())
    assert "later" not in best_model(TableClassifier(**QUICK).fit(table, "y")).detail
    assert TableClassifier(**QUICK).fit(table.sort("y"), "y").later_error_ is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "y"}, "is the target"),
        ({"group": "nobody"}, 'no column "nobody"'),
        ({"group": "one"}, "single value"),
        ({"time": "one"}, "single value"),
        ({"time": "word"}, "dates or numbers"),
    ],
)
def test_a_column_that_cannot_serve_is_named(options, message):
    with pytest.raises(TableError, match=message):
        TableClassifier(**options).fit(visits().with_columns(one=1, word=pl.format("w{}", "q")), "y")
