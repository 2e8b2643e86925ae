import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import vicinal
from direct_density import log_density
from vicinal import HistogramDensity, KernelDensity, KNeighborsDensity, ParzenClassifier

KINDS = [KernelDensity, HistogramDensity, KNeighborsDensity]


def counts(seed, shape=(5000, 1)):
    return np.random.default_rng(seed).lognormal(8, 2.5, shape).round()


def differences(shape, offset=0.0):
    a, b = np.random.default_rng(0).normal(10, 1.5, (2, *shape)).round(1)
    return (a + offset) - (b + offset)


def reloaded(model, folder):
    vicinal.save(model, folder / "model.vicinal")
    return vicinal.load(folder / "model.vicinal")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "X",
    [
        np.c_[[0.1 + 0.2] * 4 + [0.3] * 4 + [-1, 2]],
        np.c_[[0.1 + 0.2 - 0.3] * 4 + [0] * 4 + [-1, 2]],
        differences((1500, 1)),
        differences((1500, 1), 1.7e9),
        differences((1500, 2)),
    ],
    ids=["sum", "zero", "differences", "of times", "two columns"],
)
def test_the_noise_of_arithmetic_is_not_structure(kind, X, tmp_path):
    clean, model = X.round(4), kind().fit(X)
    assert_allclose(model.score_samples(X), kind().fit(clean).score_samples(clean), atol=1e-3)
    assert_array_equal(reloaded(model, tmp_path).score_samples(X), model.score_samples(X))


@pytest.mark.parametrize("outlier", [1e6, 1e15])
def test_values_beside_an_outlier_are_not_taken_for_noise(outlier):
    assert KernelDensity().fit(np.c_[[1, 2, 3, 4, 5, 6, outlier]]).bandwidth_ < 5


@pytest.mark.parametrize("d", [1, 2])
def test_heavy_tailed_counts_have_their_bulk_and_their_tail_resolved(d, tmp_path):
    model, new = KernelDensity().fit(counts(0, (5000, d))), counts(1, (1000, d))
    misses = stats.lognorm(2.5, scale=np.exp(8)).logpdf(new + 0.5).sum(axis=1) - model.score_samples(new)
    assert misses.mean() < 0.3 * d and np.median(np.abs(misses)) < 0.2 * d
    axes, mass = model.grid()
    for axis in axes:
        mass = np.trapezoid(mass, axis, axis=0)
    assert mass == pytest.approx(1, abs=0.01 * d)
    assert_array_equal(reloaded(model, tmp_path).score_samples(new), model.score_samples(new))


def test_a_histogram_of_heavy_tailed_counts_has_no_holes():
    model = HistogramDensity().fit(counts(0))
    logs, ((x,), heights) = model.score_samples(counts(1)), model.grid()
    assert np.isfinite(logs).mean() > 0.995 and logs[np.isfinite(logs)].mean() > -10.5
    assert np.trapezoid(heights, x) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_sums_taken_a_width_at_a_time_are_exact(bounds):
    X, Q = counts(0), np.vstack([counts(1), [[-1e5], [1e9]]])
    model = KernelDensity(bounds=bounds).fit(X)
    widths, few = model.bandwidth_ * model.width_factors_, Q[-60:]
    logs, shares = log_density(X, few, widths), stats.norm.cdf(few, X.T, widths).mean(axis=1)
    if bounds:
        logs = np.where(few[:, 0] < 0, -np.inf, np.logaddexp(logs, log_density(X, -few, widths)))
        shares = (shares - stats.norm.cdf(-few, X.T, widths).mean(axis=1)).clip(0)
    assert_allclose(model.score_samples(Q)[-60:], logs, atol=1e-8, rtol=1e-13)
    assert_allclose(model.cdf(few), shares, rtol=1e-9, atol=1e-15)


def test_one_width_serves_normal_rows_and_any_bandwidth_that_is_named():
    assert KernelDensity().fit(np.random.default_rng(0).normal(size=(2000, 2))).width_factors_ is None
    for options in ({"bandwidth": 17.0}, {"bandwidth": "silverman"}, {"adaptive": False}):
        assert KernelDensity(**options).fit(counts(0)).width_factors_ is None


def test_a_small_far_mode_keeps_a_narrow_window():
    X = np.random.default_rng(0).normal(size=(3000, 1)) + 500 * (np.arange(3000) < 20)[:, None]
    model = KernelDensity().fit(X)
    assert model.cdf(510) - model.cdf(490) == pytest.approx(20 / 3000, rel=0.1)


@pytest.mark.parametrize("name", ["seattle-weather", "email", "titanic", "sacramento"])
def test_no_column_is_predicted_much_worse_than_by_silverman(name, table_file):
    frame = pl.read_csv(table_file(f"../tables/{name}.csv"), null_values=["NA", ""], infer_schema_length=None)
    gains = []
    for column in frame.select(pl.selectors.numeric()).drop("viagra", strict=False):  # It has one row that is not 0.
        values = np.random.default_rng(0).permutation(column.drop_nulls().to_numpy())[:, None]
        seen, new = np.split(values, [2 * len(values) // 3])
        ours, theirs = (KernelDensity(bandwidth=rule).fit(seen).score(new) for rule in ("auto", "silverman"))
        gains.append((ours - theirs) / len(new))
    assert min(gains) > -0.1 and np.mean(gains) > 0


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_a_tilted_window_is_saved_at_any_scale(scale, tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 1], [0, 0.2]] * scale
    model = KernelDensity().fit(X)
    assert_array_equal(reloaded(model, tmp_path).score_samples(X), model.score_samples(X))


def test_one_weight_for_all_rows_is_saved(tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = ParzenClassifier().fit(X, X[:, 0] > 0, sample_weight=2.0)
    assert_array_equal(reloaded(model, tmp_path).predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::vicinal.NoSpreadWarning")
def test_a_constant_column_does_not_keep_the_tails_narrow():
    X, new = (np.c_[counts(seed), np.ones(5000)] for seed in (0, 1))
    assert KernelDensity().fit(X).score(new) / len(new) > -25


@pytest.mark.parametrize(("width", "metric"), [(1, "euclidean"), (2, "chebyshev"), (2, "haversine")])
def test_sums_by_width_agree_with_single_queries_near_and_far(width, metric):
    rng = np.random.default_rng(0)
    rows, queries = (np.tanh(1e-4 * rng.standard_cauchy((n, width))) for n in (2000, 2500))
    queries[:40] = rng.uniform(-1.5, 1.5, (40, width))
    model = KernelDensity(metric=metric, bandwidth=1e-4 if metric == "haversine" else "auto").fit(rows)
    if metric == "haversine":  # The sphere's rule is slow.
        model._place_windows(2.0 ** rng.integers(0, 6, len(rows)))
    assert len(np.unique(model.width_factors_)) > 5
    np.testing.assert_allclose(model.score_samples(queries)[:300], model.score_samples(queries[:300]), 1e-9, 2e-8)
