import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.fft import dct
from scipy.special import logsumexp

from benchmarks.known_densities import KNOWN, squared_error
from direct_density import log_heights
from vicinal import HistogramDensity, KernelDensity, KNeighborsDensity, NoSpreadWarning
from vicinal.density.plug_in import _cosine_transform

RULES = ["auto", "scott", "silverman", "sheather-jones", "cv"]


def width(values, rule="auto", **options):
    return KernelDensity(bandwidth=rule, **options).fit(np.reshape(values, (len(values), -1))).bandwidth_


def test_r_bandwidths_for_old_faithful(dataset):
    eruptions = dataset("faithful")["X"][:, 0]
    assert width(eruptions, "silverman") == pytest.approx(0.3348, abs=1e-4)
    assert width(eruptions, "sheather-jones") == pytest.approx(0.1400, rel=0.01)


def test_scott_is_scaled_to_the_data():
    assert width(np.random.default_rng(0).normal(size=100) * 1000, "scott") == pytest.approx(384.96, abs=0.01)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_reference_rules_match_scipy_with_weights(rule):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 3)), rng.random(80)
    model, peer = KernelDensity(bandwidth=rule).fit(X, sample_weight=weights), stats.gaussian_kde(X.T, rule, weights)
    assert_allclose(model.bandwidth_, peer.covariance)
    assert_allclose(model.score_samples(X), peer.logpdf(X.T), atol=1e-8)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("d", [1, 2, 5])
def test_rules_follow_each_column_s_units(rule, d):
    X, units = np.random.default_rng(0).normal(size=(300, d)), np.geomspace(0.01, 1000, d)
    plain, scaled = (KernelDensity(bandwidth=rule).fit(rows).score_samples(rows) for rows in (X, X * units + 7))
    assert_allclose(scaled + np.log(units).sum(), plain, atol=1e-3)


def test_other_kernels_get_the_same_variance():
    x = np.random.default_rng(0).normal(size=100)
    for kernel, ratio in {"tophat": 3, "epanechnikov": 5, "linear": 6, "hypercube": 12, "exponential": 0.5}.items():
        assert width(x, kernel=kernel) ** 2 == pytest.approx(ratio * width(x) ** 2)


def test_cv_maximises_the_leave_one_out_likelihood():
    X, widths = np.random.default_rng(0).normal(size=(150, 1)), np.geomspace(0.1, 1, 60)
    scores = [logsumexp(log_heights(X, X, h) - 1e9 * np.eye(150), axis=1).mean() - np.log(h) for h in widths]
    assert width(X, "cv") == pytest.approx(widths[np.argmax(scores)], rel=0.05)


@pytest.mark.parametrize("rule", ["auto", "cv"])
@pytest.mark.parametrize("d", [1, 2])
def test_rounding_repeats_and_spikes_do_not_fool_it(rule, d):
    X = np.random.default_rng(0).normal(size=(2000, d))

    def size(rows):
        found = np.asarray(width(rows, rule))
        return np.sqrt(found.diagonal()).mean() if found.ndim == 2 else found.mean()

    spike = np.vstack([X, np.full((400, d), 0.123)])
    for rows in (X.round(1), (X * 4).round() / 4, np.repeat(X, 5, axis=0), np.repeat(X.round(3), 5, axis=0), spike):
        assert 0.6 < size(rows) / size(X) < 1.7
    assert size(X.round()) >= 0.59


@pytest.mark.parametrize(("name", "most"), [("normal", 1.3), ("claw", 0.25), ("lognormal", 0.15), ("Cauchy", 0.15)])
def test_the_default_beats_scott(name, most):
    errors = np.zeros(2)
    for seed in range(3):
        X = KNOWN[name].rvs(size=1000, random_state=np.random.default_rng(seed))[:, None]
        for at, rule in enumerate(["auto", "scott"]):
            model = KernelDensity(bandwidth=rule, atol=1e-7).fit(X)
            errors[at] += squared_error(KNOWN[name], lambda x, model=model: model.grid([x])[1])
    assert errors[0] < most * errors[1]


def test_clusters_far_apart_are_resolved():
    x = np.random.default_rng(0).normal(size=1000)
    assert 0.2 < width(x + 1e12 * (np.arange(1000) % 2)) < 0.5


def test_the_default_tilts_with_the_data_and_finds_clusters_on_the_sphere():
    rng = np.random.default_rng(0)
    H = width(rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 500))
    assert H[0, 1] / H[0, 0] > 0.85
    towns = rng.choice(rng.uniform(-1, 1, (5, 2)), 500) + 0.01 * rng.normal(size=(500, 2))
    assert 0.002 < width(towns, metric="haversine") < 0.01


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("kind", [KernelDensity, HistogramDensity, KNeighborsDensity])
def test_equal_rows_have_one_outcome(kind, count):
    with pytest.warns(NoSpreadWarning, match=r"columns \[0\] are constant"):
        model = kind().fit([[0.1]] * count)
    assert -2 < model.score([[0.1]]) < 0.5


@pytest.mark.parametrize("rule", ["auto", "scott", "silverman", "cv"])
@pytest.mark.parametrize("count", [5, 50, 51])
def test_rows_on_a_line_have_one_outcome(rule, count):
    x = np.random.default_rng(0).normal(size=count)
    with pytest.warns(NoSpreadWarning, match=r"columns \[0, 1\] are linearly dependent"):
        widths = width(np.column_stack([x, 3 * x + 1]), rule)
    assert widths[1] == pytest.approx(3 * widths[0]) and widths[0] > 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("d", [2, 12])
def test_one_wild_row_does_not_stretch_the_window(d):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(2, 300, d)) + 3 * rng.normal(size=(2, 300, 1))
    scores = [KernelDensity().fit(rows).score(Q) / 300 for rows in (X, np.vstack([X, 1e7 * rng.normal(size=d)]))]
    assert scores[1] == pytest.approx(scores[0], abs=0.1)


@pytest.mark.parametrize("deviation", [12, 60])
def test_a_large_rounded_sample_is_smoothed_as_much_as_an_unrounded_one(deviation):
    x = np.random.default_rng(0).normal(0, deviation, 300_000)
    assert width(x.round()) == pytest.approx(width(x), rel=0.2)


@pytest.mark.parametrize("n", [300, 3000])
def test_heaps_on_round_numbers_are_smoothed_away_and_no_more(n):
    x = np.random.default_rng(0).normal(70, 12, n)
    assert 2.9 < width(np.append(x[::2].round(), (x[1::2] / 5).round() * 5)) < 5.5


@pytest.mark.parametrize("spike", [0, 63, 70])
@pytest.mark.parametrize("heap", [1, 5])
def test_a_spike_on_a_rounded_or_heaped_column_does_not_widen_the_window(spike, heap):
    x = np.random.default_rng(0).normal(70, 12, 20_000)
    ages = np.append(x[::2].round(), (x[1::2] / heap).round() * heap)
    assert width(np.append(ages, [spike] * 7000)) == pytest.approx(width(ages), rel=0.1)


def test_a_wide_table_needs_no_matrix_of_its_columns():
    X = np.random.default_rng(0).normal(size=(5, 200_000))
    with pytest.warns(NoSpreadWarning, match="5 rows cannot span"):
        assert_allclose(width(X, "scott"), X.std(axis=0, ddof=1) * 5 ** (-1 / 200_004))


@pytest.mark.parametrize("size", [100, 2048, 3375, 2 * 3375, 20_000])
def test_the_halved_cosine_transform_is_scipy_s(size):
    values = np.random.default_rng(0).random(size + 1)
    np.testing.assert_allclose(_cosine_transform(values), dct(values, type=1), atol=1e-10)
