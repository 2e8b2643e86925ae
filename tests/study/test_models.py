"""The two table models as estimators: their choice of rule, their probabilities and their intervals."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import cross_val_score

from vicinal import KNeighborsClassifier, TableClassifier, TableRegressor, load, save
from vicinal.study import Predictor
from vicinal.study.models import model_for
from vicinal.study.predictions import FAR
from vicinal.study.target import Target
from vicinal.tables import TableError

QUICK = {"scaling": "standard", "metric": "euclidean"}


def rare_class(seed, n_rows):
    """Rows, their labels, and the true probability of the rare class, which is never the likelier."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 2))
    chances = 0.3 / (1 + np.exp(2 - 2 * rows[:, 0]))
    return rows, np.where(rng.random(n_rows) < chances, "bad", "good"), chances


def fan(seed, n_rows):
    """The noise grows with the target."""
    rng = np.random.default_rng(seed)
    rows = rng.random((n_rows, 2))
    return rows, np.exp(3 * rows[:, 0] + 0.2 * rng.normal(size=n_rows))


@pytest.fixture(scope="module")
def hidden_product():
    """Two columns of twelve decide, and neither does alone."""
    rows = np.random.default_rng(0).normal(size=(1000, 12))
    labels = (np.abs(rows[:, 0]) > 0.7) ^ (rows[:, 1] > 0)
    return TableClassifier().fit(rows[:600], labels[:600]), rows[600:], labels[600:]


@pytest.mark.parametrize(
    "labels", [[10, 2], [True, False], [0.5, -1.0], ["10", "9"], ["TRUE", "FALSE"], [2**60 + 1, 2**60]]
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_labels_come_back_as_they_were_given(labels, frame, tmp_path):
    y = np.repeat(labels, 10)
    table = frame({"x": np.sqrt(np.arange(20)) + np.repeat([0, 9], 10), "y": y})
    save(TableClassifier(1, **QUICK).fit(table, "y"), tmp_path / "model")
    for model in (load(tmp_path / "model"), TableClassifier(1, **QUICK).fit(frame({"x": table["x"]}), table["y"])):
        assert model.predict(table).tolist() == y.tolist() and model.classes_.tolist() == sorted(labels)
        assert model.score(table, y) == 1


def test_integers_stay_integers_beside_a_blank():
    table = pd.DataFrame({"x": [0.1, 0.2, 5.1, 5.2, 3.0], "y": pd.array([1, 1, 2, 2, None], "Int64")})
    model = TableClassifier(1, **QUICK).fit(table, "y")
    assert model.classes_.dtype.kind == "i" and model.score(table) == 1


def test_y_never_serves_as_a_column_nor_hides_one():
    rows, labels, _ = rare_class(0, 100)
    table = pd.DataFrame({"target": rows[:, 0], "y": labels})
    assert TableClassifier(**QUICK).fit(table, table["y"]).figures()["columns"] == {"target": "number", "y": "target"}
    assert TableClassifier(**QUICK).fit(table[["target"]], labels).figures()["columns"]["target"] == "number"
    with pytest.raises(ValueError, match="have 100 values"):
        TableClassifier().fit(table, labels[1:])


def test_scikit_learn_cross_validates_both():
    rows, values = fan(0, 150)
    table = pd.DataFrame({"a": rows[:, 0], "b": np.where(rows[:, 1] > 0.5, "u", None)})
    assert cross_val_score(TableRegressor(**QUICK), table, values, cv=2).min() > 0.8
    for scoring, least in (("accuracy", 0.85), ("roc_auc", 0.9), ("neg_log_loss", -0.4)):
        assert cross_val_score(TableClassifier(**QUICK), table, 1 * (values > 4), cv=2, scoring=scoring).min() > least


def test_the_rule_is_chosen_by_held_out_score(hidden_product):
    model, rows, labels = hidden_product
    assert model.rule_ == "learned" and model.error_ < model.selection_.error_
    assert model.score(rows, labels) > 1 - model.error_ - 0.04
    # A fine checkerboard is beyond a small network, and easy for neighbours.
    rows = np.random.default_rng(0).random((1200, 2)) @ [[1, 0.6], [-0.6, 1]]
    assert TableRegressor().fit(rows, np.sin(25 * rows[:, 0]) * np.sin(25 * rows[:, 1])).r2_ > 0.7


def test_a_learned_model_is_saved_explains_and_knows_a_far_row(hidden_product, tmp_path):
    model, rows, _ = hidden_product
    save(model, tmp_path / "model")
    queries = np.vstack([rows[:20], rows[0] + 100 * np.eye(12)[5]])
    answers = Predictor(load(tmp_path / "model"), explain=True)(queries)
    assert answers.equals(Predictor(model, explain=True)(queries))
    assert answers["unsupported"].to_list() == [None] * 20 + [FAR] and answers["neighbors"][0].count("line") == 5


@pytest.mark.parametrize("options", [{"n_neighbors": 1}, QUICK, {"keep": 20}, {"rule": "learned"}])
def test_probabilities_are_calibrated_and_never_zero(options):
    model, (rows, labels, chances) = TableClassifier(**options).fit(*rare_class(0, 1500)[:2]), rare_class(1, 4000)
    found = model.predict_proba(rows)
    assert found.min() > 0 and Predictor(model)(rows)["p(bad)"].min() > 0
    assert log_loss(labels, found) < 1.01 * log_loss(labels, np.tile([chances.mean(), 1 - chances.mean()], (4000, 1)))
    # Prototypes are calibrated on a fit to three quarters of the rows, which may place a rare class's few elsewhere.
    low, high = np.quantile(found[:, 0], [1, 0] if "keep" in options else [0.5, 0.8])
    for part in (found[:, 0] <= low, found[:, 0] >= high):
        assert found[part, 0].mean() == pytest.approx(chances[part].mean(), abs=0.035)


def test_priors_and_costs_follow_bayes_rule():
    known, (rows, labels, _) = rare_class(0, 1500)[:2], rare_class(1, 4000)
    costly, even = (
        TableClassifier(**each, **QUICK).fit(*known) for each in ({"costs": {"bad": 9}}, {"priors": "uniform"})
    )
    found, is_bad = costly.predict_proba(rows), labels == "bad"
    assert_array_equal(costly.predict(rows) == "bad", found[:, 0] > 0.1)
    assert costly.error_ == pytest.approx(1 - costly.score(rows, labels), abs=0.04)
    odds = found[:, 0] / found[:, 1] * np.mean(known[1] == "good") / np.mean(known[1] == "bad")
    assert_allclose(even.predict_proba(rows)[:, 0], odds / (1 + odds))
    is_wrong = even.predict(rows) != labels
    assert even.error_ == pytest.approx((is_wrong[is_bad].mean() + is_wrong[~is_bad].mean()) / 2, abs=0.06)
    assert even.baseline_error_ == pytest.approx(0.5) and is_wrong[is_bad].mean() < 0.4


@pytest.mark.parametrize("options", [QUICK, {"rule": "learned"}])
def test_intervals_cover_as_stated_where_the_noise_is_low_and_high(options, tmp_path):
    save(TableRegressor(**options).fit(*fan(0, 2000)), tmp_path / "model")
    model, (rows, values) = load(tmp_path / "model"), fan(1, 4000)
    assert model.score(rows, values) == r2_score(values, model.predict(rows)) == pytest.approx(model.r2_, abs=0.02)
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(rows, coverage).T
        is_held = (low <= values) & (values <= high)
        assert is_held.mean() == pytest.approx(coverage, abs=0.035 if coverage == 0.5 else 0.02)
    assert min(is_held[rows[:, 0] < 0.3].mean(), is_held[rows[:, 0] > 0.7].mean()) > 0.86


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (list("abcab"), "must hold numbers"),
        ([2] * 5, "always 2"),
        ([1, 2, 3, 4, 1e100], "larger units"),
        ([0, 0, 0, 0, 1e-200], "smaller units"),
    ],
)
def test_a_target_that_is_no_number_to_predict_is_named(y, message):
    with pytest.raises(TableError, match=message):
        TableRegressor().fit({"x": [0.5, 1, 2, 3, 4]}, y)


def test_one_wild_target_spoils_neither_the_digits_nor_the_intervals_of_other_rows():
    (rows, values), (queries, _) = fan(0, 400), fan(1, 100)
    values /= 1000
    clean = TableRegressor(5, **QUICK).fit(rows, values)
    values[0] = 99_999_999
    model = TableRegressor(5, **QUICK).fit(rows, values)
    answers = Predictor(model)(queries)
    assert_allclose(answers["prediction"], model.predict(queries), rtol=1e-3)
    assert (answers["high"] - answers["low"]).median() < 2 * np.median(np.diff(clean.predict_interval(queries)))


def test_the_largest_float_beside_a_blank_is_one_odd_value():
    rows, values = fan(0, 50)
    rows[0, 1], rows[1, 1] = np.finfo(float).min, np.nan
    model = TableRegressor(1, **QUICK).fit(rows, values)
    assert_array_equal(model.predict(rows), values)


def test_a_constant_date_is_refused_only_as_the_time():
    rows, values = fan(0, 50)
    data = {"x": rows[:, 0], "day": ["2024-01-01"] * 50}
    assert TableRegressor(columns=["x", "day"], **QUICK).fit(data, values).time_ is None
    with pytest.raises(TableError, match="single value"):
        TableRegressor(time="day", **QUICK).fit(data, values)


def test_a_series_of_priors_or_costs_goes_by_its_index():
    rows, labels, _ = rare_class(0, 200)
    priors = pd.Series({"good": 0.75, "bad": 0.25})
    model = TableClassifier(priors=priors, costs=pd.Series({"bad": 3}), **QUICK).fit(rows, labels)
    assert model.priors_.tolist() == [0.25, 0.75] and model.costs_.tolist() == [3, 1]
    first, *others = (
        KNeighborsClassifier(priors=each).fit(rows, labels) for each in ([1, 3], priors, pd.Series([1, 3]))
    )
    for other in others:
        assert_allclose(other.predict_proba(rows), first.predict_proba(rows))


def test_errors_name_a_sparse_table_a_label_taken_for_a_blank_and_nothing_to_score():
    rows, values = fan(0, 20)
    with pytest.raises(TableError, match="sparse"):
        TableRegressor().fit(csr_array(rows), values)
    with pytest.raises(TableError, match='"null" marks a missing value'):
        TableClassifier().fit(rows, ["null", "alternative"] * 10)
    for model in (TableRegressor(**QUICK).fit(rows, values), TableClassifier(**QUICK).fit(rows, values > 5)):
        with pytest.raises(TableError, match="No row has a value"):
            model.score(rows, [None] * 20)


@pytest.mark.parametrize(("form", "odd"), [("{}", "unknown"), ("{}", "-"), ("{}%", ""), ("${}", "."), ("{} kg", "")])
def test_a_unit_or_a_word_for_a_blank_does_not_turn_numbers_into_classes(form, odd):
    values = np.arange(200) % 50 + 20
    data = {"x": values / 7, "y": [odd, *map(form.format, values[1:])]}
    model = model_for(Target.of(data, "y"), **QUICK).fit(data, "y")
    assert isinstance(model, TableRegressor)
    assert_array_equal(model.training_.labels, values[1:])


def test_codes_stay_classes_and_many_numbered_ones_are_pointed_out():
    numbers = np.arange(300) % 50
    for labels in ([f"V{n}" if n < 5 else f"{n}.5" for n in numbers], [f"{n % 5} stars" for n in numbers]):
        assert not Target.of({"y": labels}, "y").is_number()
    model = TableClassifier(1, **QUICK).fit({"x": numbers / 7, "y": numbers}, "y")
    assert any("--numeric" in remark for remark in model.remarks_)


def test_a_column_that_gives_the_target_away_is_found():
    rows, labels, _ = rare_class(0, 600)
    loss = np.where(labels == "bad", rows[:, 1], np.nan)
    table = {"x": rows[:, 0], "loss": loss, "reason": np.where(labels == "bad", np.array(["u", "v"] * 300), None)}
    assert TableClassifier(**QUICK).fit(table, labels).giveaways_ == {"loss": 0, "reason": 0}
    rows, values = fan(0, 600)
    assert list(TableRegressor(**QUICK).fit({"x": rows[:, 0], "log": np.log(values)}, values).giveaways_) == ["log"]
