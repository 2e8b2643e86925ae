"""The figures of a study, on tables whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from vicinal import study_table, write_report
from vicinal.editing.tradeoff import LEARNT, Tradeoff
from vicinal.report.answers import answers
from vicinal.study.curve import LearningCurve

QUICK = {"scaling": "standard", "metric": "euclidean"}


def cards(study):
    return {answer.question: answer for answer in answers(study)}


@pytest.fixture(scope="module")
def loans():
    """One row in twelve is bad, and nowhere most of them."""
    rng = np.random.default_rng(0)
    rate, noise = rng.normal(size=(2, 900))
    is_bad = rng.random(900) < 0.3 / (1 + np.exp(2 - 2 * rate))
    return study_table({"noise": noise, "rate": rate, "y": np.where(is_bad, "bad", "good")}, "y", **QUICK)


@pytest.mark.parametrize("options", [QUICK, {"rule": "learned"}])
def test_a_number_s_columns_noise_and_wrong_values(options, tmp_path):
    rng = np.random.default_rng(0)
    lat, lon, idle, noise = rng.normal(size=(4, 1200))
    y, days = 3 * lat + np.sin(2 * lon) + 0.5 * noise, np.datetime64("2020-01-01") + rng.permutation(1200)
    y[77] += 6
    table = {"idle": idle, "lon": lon, "lat": lat, "name": [f"n{at}" for at in range(1200)], "day": days, "y": y}
    study = study_table(table, "y", id="name", **options)
    figures = json.loads(json.dumps(study.figures(), allow_nan=False))
    assert [each["name"] for each in figures["importance"]][:2] == ["lat", "lon"]
    assert 0.45 < figures["noise_floor"] < min(0.75, figures["error"] + 1e-9)
    assert figures["suspects"][0]["id"] == "n77" and len(figures["suspects"]) < 5
    write_report(study, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Predicted against true", "By place", "<td>n77</td>", "2020-01-01 to 2023"))


def test_scores_are_scikit_learn_s(loans):
    model = loans.model
    found, labels = model._calibrated(model.held_out_.votes), model.training_.labels
    assert loans.scores.auc == pytest.approx(roc_auc_score(labels, found[:, 1]))
    assert loans.scores.log_loss == pytest.approx(log_loss(labels, found))
    assert loans.scores.observed @ loans.scores.counts == pytest.approx(np.sum(labels == 0))
    assert [each.name for each in loans.columns if each.matters] == ["rate"]


def test_a_rare_class_is_not_called_clean_nor_a_useless_model_advised(loans):
    found = cards(loans)
    assert found["Which labels look wrong?"].headline == "Cannot be judged"
    assert '"bad"' in found["Which labels look wrong?"].detail and loans.figures()["suspects_by_class"]["bad"] is None
    assert "--priors" in found["Which class is missed most?"].detail
    worse = replace(loans, tradeoffs=[Tradeoff(LEARNT, 0.02, 1 - loans.model.baseline_error_ - 0.002, 0)])
    assert worse.smallest is None and "--keep" not in cards(worse)["How small can the model be?"].detail


@pytest.mark.parametrize(
    ("errors", "margin", "headline"),
    [
        ([0.279, 0.276], 0.002, "Only a little"),
        ([0.279, 0.276], 0.005, "Probably not much"),
        ([0.03, 0.02], 0.005, "Yes"),
    ],
)
def test_more_rows_help_only_if_the_gain_is_real_and_large(loans, errors, margin, headline):
    study = replace(loans, curve=LearningCurve(np.array([450, 900]), np.array(errors), margin))
    assert cards(study)["Would more rows help?"].headline == headline


def test_the_learned_space_that_is_shared_with_the_bayes_error_has_seen_no_row_s_label():
    rng = np.random.default_rng(0)
    study = study_table(rng.normal(size=(240, 4)), rng.integers(0, 2, 240), rule="learned")
    training, half = study.model.training_, study.half
    votes = half.rule.vote_on_rows(training, half.known, np.arange(240))
    np.testing.assert_allclose(votes[half.known], half.rule.estimator.held_out_proba_, rtol=1e-3)
    assert study.bayes.errors["Parzen window in a learned space"] > 0.4 and study.bayes.gain < 0.03


def test_many_copies_of_a_wrong_row_are_suspect():
    labels, rows = np.arange(200) % 2, np.r_[:200, [0] * 19]
    points = np.random.default_rng(0).normal(size=(200, 2)) + 8 * labels[:, None]
    labels[0] = 1
    study = study_table({"a": points[rows, 0], "b": points[rows, 1], "y": labels[rows]}, "y", rule="plain")
    assert sorted(study.suspects.rows) == [0, *range(200, 219)]
