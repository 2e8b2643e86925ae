"""The estimate is a probability density: it integrates to 1, and its samples and quantiles agree with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from direct_density import PROFILES, log_density
from vicinal import KernelDensity

ROWS = np.array([[0.1, 0.2], [0.5, 0.9], [0.95, 0.3], [0.6, 0.8]])
WEIGHTS = [1, 2, 3, 4]
CASES = [{"kernel": kernel} for kernel in PROFILES] + [
    {"kernel": "tophat", "metric": "manhattan"},
    {"kernel": "gaussian", "metric": "chebyshev"},
    {"kernel": "linear", "metric": "minkowski", "metric_params": {"p": 3, "w": [1, 4]}},
    {"kernel": "epanechnikov", "bandwidth": [[0.2, 0.1], [0.1, 0.3]]},
    {"kernel": "cosine", "adaptive": True},
    {"kernel": "gaussian", "bounds": (0, 1), "bandwidth": [0.2, 0.9]},
    {"kernel": "exponential", "bounds": [(0, None), (None, 1)], "adaptive": True},
    {"kernel": "epanechnikov", "bounds": [(0, 1), None], "bandwidth": 2.5},
]


def cell_masses(model, limits, size=240):
    edges = [np.linspace(*pair, size + 1) for pair in limits]
    axes, values = model.grid([(each[1:] + each[:-1]) / 2 for each in edges])
    return axes, values * np.prod([each[1] - each[0] for each in edges])


def assert_drawn_from(drawn, masses, limits):
    shares = np.histogram2d(*drawn.T, 12, limits)[0] / len(drawn)
    expected = masses.reshape(12, 20, 12, 20).sum(axis=(1, 3))
    assert (np.abs(shares - expected) < 5 * np.sqrt(expected / len(drawn)) + 2e-3).all()


@pytest.mark.parametrize("options", CASES, ids=str)
def test_integrates_to_one_and_samples_follow(options):
    model = KernelDensity(**{"bandwidth": 0.4} | options).fit(ROWS, sample_weight=WEIGHTS)
    limits = [axis[[0, -1]] for axis in model.grid(2)[0]]
    masses = cell_masses(model, limits)[1]
    assert masses.sum() == pytest.approx(1, abs=0.02 if options["kernel"] in ("tophat", "hypercube") else 2e-3)
    assert_drawn_from(model.sample(40_000, 0), masses, limits)


@pytest.mark.parametrize("kernel", sorted(PROFILES.keys() - {"hypercube"}))
@pytest.mark.parametrize(("h", "adaptive"), [(0.5, True), (4, False)])
def test_on_the_sphere(kernel, h, adaptive):
    model = KernelDensity(bandwidth=h, kernel=kernel, metric="haversine", adaptive=adaptive)
    model.fit([[1.4, 0.0], [1.2, 0.3], [-0.3, 3.1]])
    limits = [(-np.pi / 2, np.pi / 2), (-np.pi, np.pi)]
    (latitudes, _), masses = cell_masses(model, limits)
    masses *= np.cos(latitudes)[:, None]
    assert masses.sum() == pytest.approx(1, abs=5e-3)
    assert_drawn_from(model.sample(40_000, np.random.default_rng(0)), masses, limits)


@pytest.mark.parametrize(
    ("d", "options", "peak"),
    [
        (2, {"kernel": "cosine"}, 0.688),
        (4, {"kernel": "cosine"}, 0.684),
        (2, {"metric": "haversine"}, 0.219),
        (2, {"kernel": "tophat", "metric": "manhattan"}, 0.5),
    ],
)
def test_the_peak_of_one_window(d, options, peak):
    row = np.zeros((1, d))
    assert np.exp(KernelDensity(bandwidth=1, **options).fit(row).score(row)) == pytest.approx(peak, abs=5e-4)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "linear"])
def test_bounds_reflect_exactly(kernel):
    rng = np.random.default_rng(0)
    X, Q = rng.random((50, 2)), rng.random((40, 2)) * [1, 30]
    across = np.concatenate([sign * X[:, 0] + 2 * turn for sign in (1, -1) for turn in range(-30, 31)])
    up = np.tile(X[:, 1], 122)
    images = np.column_stack([np.tile(across, 2), np.append(up, -up)])
    model = KernelDensity(bandwidth=0.7, kernel=kernel, bounds=[(0, 1), (0, None)]).fit(X)
    assert_allclose(model.score_samples(Q), log_density(images, Q, 0.7, kernel) + np.log(244), rtol=0, atol=1e-8)
    assert (model.score_samples([[1.01, 1], [0.5, -1e-9]]) == -np.inf).all()


def test_a_bounded_column_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    gains = np.where(rng.random(5000) < 0.92, 0, rng.lognormal(8.5, 1, 5000).round())[:, None]
    model = KernelDensity(bounds=(0, None)).fit(gains)
    assert model.cdf(0) == 0 and model.sf(0) == 1 and model.sample(1000, 0).min() >= 0
    assert 20 < model.bandwidth_ < 2000


def test_adult_s_capital_gain_keeps_its_mass_above_zero(table_file):
    gains = np.loadtxt(table_file("adult.data"), delimiter=",", usecols=[10], ndmin=2)
    assert KernelDensity().fit(gains).cdf(0) == pytest.approx(0.46, abs=0.005)
    model = KernelDensity(bounds=(0, None)).fit(gains)
    (x,), density = model.grid(200_001, limits=(0, 110_000))
    assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-4)
    assert model.cdf(0) == 0 and model.score([[-1e-9]]) == -np.inf and model.sample(1000, 0).min() >= 0


@pytest.mark.parametrize("kernel", PROFILES)
@pytest.mark.parametrize("options", [{}, {"bounds": (0, 1)}, {"bounds": (None, 1), "adaptive": True}], ids=str)
def test_cdf_sf_and_quantile(kernel, options):
    model = KernelDensity(bandwidth=0.6, kernel=kernel, **options).fit(ROWS[:, :1], sample_weight=WEIGHTS)
    (x,), density = model.grid(4001, limits=(0.0, 1.0))
    assert model.cdf(1.0) - model.cdf(0.0) == pytest.approx(np.trapezoid(density, x), abs=1e-3)
    assert_allclose(model.cdf(x[::100]) + model.sf(x[::100]), 1, atol=1e-13)
    probabilities = np.array([1e-6, 0.1, 0.5, 0.8, 1 - 1e-6])
    assert_allclose(model.cdf(model.quantile(probabilities)), probabilities, rtol=1e-6)
    assert model.cdf([-np.inf, np.inf]).tolist() == [0, 1]


def test_probabilities_keep_their_digits_in_the_tails():
    X = np.random.default_rng(0).normal(size=(300, 1))
    model, x = KernelDensity(bandwidth=0.2).fit(X), np.array([0.0, 4, 6, 9])
    assert_allclose(model.sf(x), stats.norm.sf(x, X, 0.2).mean(axis=0), rtol=1e-10)
    assert_allclose(model.cdf(-x), stats.norm.cdf(-x, X, 0.2).mean(axis=0), rtol=1e-10)
    assert model.cdf(model.quantile(1e-200)) == pytest.approx(1e-200, rel=1e-8, abs=0)
    assert model.quantile([0, 1]).tolist() == [-np.inf, np.inf]
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.quantile(1.5)
    with pytest.raises(ValueError, match="one column"):
        KernelDensity().fit(ROWS).cdf(0)


@pytest.mark.parametrize(("centre", "bounded"), [(0, False), (1.7e9, False), (1e15, False), (0, True)])
def test_many_rows_give_the_direct_sum(centre, bounded):
    rng = np.random.default_rng(0)
    X, weights = centre + np.abs(rng.standard_cauchy((3000, 1))), rng.random(3000)
    model = KernelDensity(bandwidth=0.3, bounds=(0, None) if bounded else None).fit(X, sample_weight=weights)
    x = centre + np.append(np.linspace(0.01 if bounded else -9, 9, 60), X.max() - centre + np.arange(8))
    below, above = (np.average(tail(x - X, scale=0.3), 0, weights) for tail in (stats.norm.cdf, stats.norm.sf))
    mirrored = bounded * np.average(stats.norm.sf(x + X, scale=0.3), 0, weights)
    assert_allclose(model.cdf(x), below - mirrored, rtol=1e-11)
    assert_allclose(model.sf(x), above + mirrored, rtol=1e-11)
