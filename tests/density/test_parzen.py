import pickle

import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_digits

from direct_density import PROFILES, log_density, log_heights
from vicinal import KernelDensity
from vicinal.density import sums
from vicinal.density.geometry import geometry_of
from vicinal.density.kernels import GAUSSIAN


@pytest.fixture(params=["tree", "direct"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(sums, "needs_tree", lambda *_: request.param == "tree")


def assert_exact(found, expected):
    assert_allclose(found, expected, rtol=1e-14, atol=1e-8)


def near_and_far(rng, X, count):
    spreads = rng.choice([0.01, 0.3, 3, 100], (count, 1))
    return rng.choice(X, count) + spreads * rng.normal(size=(count, X.shape[1]))


@pytest.mark.parametrize("kernel", PROFILES)
@pytest.mark.parametrize(("n", "d"), [(1, 1), (33, 2), (2000, 1), (1500, 2), (700, 3), (600, 9)])
@pytest.mark.usefixtures("either_way")
def test_matches_the_direct_sum(kernel, n, d):
    rng = np.random.default_rng(n)
    X, weights = rng.standard_t(3, (n, d)) + 1e6, np.exp(8 * rng.normal(size=n))
    Q = near_and_far(rng, X, 150)
    for h, w in ((0.05, None), (0.8, weights), (30, None)):
        model = KernelDensity(bandwidth=h, kernel=kernel).fit(X, sample_weight=w)
        assert_exact(model.score_samples(Q), log_density(X, Q, h, kernel, weights=w))


@pytest.mark.parametrize(("p", "kernel"), [(1, "gaussian"), (1, "linear"), (np.inf, "exponential"), (3, "cosine")])
@pytest.mark.usefixtures("either_way")
def test_other_norms_match_the_direct_sum(p, kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    Q = near_and_far(rng, X, 100)
    model = KernelDensity(bandwidth=0.7, kernel=kernel, metric="minkowski", metric_params={"p": p}).fit(X)
    assert_exact(model.score_samples(Q), log_density(X, Q, 0.7, kernel, p))


@pytest.mark.parametrize("kernel", ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"])
def test_a_number_means_what_it_does_in_scikit_learn(kernel):
    X = np.random.default_rng(0).integers(0, 9, (30, 1))
    ours, theirs = (
        kind(bandwidth=2, kernel=kernel).fit(X) for kind in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    assert_exact(ours.score_samples(X), theirs.score_samples(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov", "tophat"])
@pytest.mark.parametrize(("rtol", "atol"), [(0, 0), (1e-4, 0), (0.05, 0), (0, 1e-4)])
@pytest.mark.parametrize("d", [1, 2])
def test_tolerances_are_guarantees(kernel, rtol, atol, d):
    rng = np.random.default_rng(d)
    X = rng.standard_t(2, (6000, d))
    X[:1500] += 1e5  # too far for one lattice
    Q = near_and_far(rng, X, 6000)
    found = KernelDensity(bandwidth=0.4, kernel=kernel, rtol=rtol, atol=atol).fit(X).score_samples(Q)[:120]
    expected = log_density(X, Q[:120], 0.4, kernel)
    assert_allclose(np.exp(found), np.exp(expected), rtol=max(rtol, 1e-8), atol=atol + 1e-300)
    if not atol:
        assert_allclose(found, expected, rtol=1e-14, atol=max(1.06 * rtol, 1e-8))


@pytest.mark.parametrize(("d", "atol"), [(1, 0), (2, 0), (1, 1e-5), (1, 1e-2)])
def test_many_rows_are_thinned_within_the_tolerance(d, atol):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(40_000, d)), rng.random(40_000)
    Q = rng.uniform(-7, 7, (2000, d))
    found = KernelDensity(bandwidth=0.1, atol=atol).fit(X, sample_weight=weights).score_samples(Q)
    expected = log_density(X, Q[:60], 0.1, weights=weights)
    assert_allclose(np.exp(found[:60]), np.exp(expected), rtol=1e-8, atol=atol + 1e-300)


def test_the_lattice_in_three_dimensions():
    rng = np.random.default_rng(0)
    X, Q, weights = rng.normal(size=(6000, 3)), 2 * rng.normal(size=(6000, 3)), rng.random(6000)
    found = KernelDensity(bandwidth=0.6, rtol=1e-5).fit(X, sample_weight=weights).score_samples(Q)
    assert_allclose(found[:100], log_density(X, Q[:100], 0.6, weights=weights), rtol=0, atol=1e-5)


@pytest.mark.usefixtures("either_way")
def test_tails():
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(100, 3)) * 30, rng.normal(size=(50, 3)) * 30
    model = KernelDensity(bandwidth=1).fit(X)
    assert model.score_samples(Q)[18] == pytest.approx(-78.30048592, abs=1e-8)
    assert_exact(model.score_samples(Q * 1e100), log_density(X, Q * 1e100, 1))
    assert model.score_samples([[1e308, 0, 0]])[0] == -np.inf


@pytest.mark.usefixtures("either_way")
def test_many_dimensions():
    X = load_digits().data
    found = KernelDensity(bandwidth=1).fit(X[:1000]).score_samples(X[1000:1050])
    assert_exact(found, log_density(X[:1000], X[1000:1050], 1))


@pytest.mark.parametrize("d", [2, 4, 9, 40])
@pytest.mark.parametrize(("rtol", "atol"), [(0, 0), (1e-3, 0), (0, 1e-9)])
def test_products_keep_the_tolerance_near_the_centre_and_far_from_it(d, rtol, atol):
    rng = np.random.default_rng(d)
    X, weights = rng.normal(size=(2101, d)) + 1e7, np.exp(8 * rng.normal(size=2101))
    X[:600] += rng.choice([25, 1e3, 1e6], (600, 1))  # on both sides of where products would lose too many digits
    X[600:1200] = X[600]
    Q, X[-1] = near_and_far(rng, X, 131), 1e200
    for h, w in ((0.1, None), (0.5, weights), (4, None)):
        found = KernelDensity(bandwidth=h, rtol=rtol, atol=atol).fit(X, sample_weight=w).score_samples(Q)
        with np.errstate(over="ignore"):
            expected = log_density(X, Q, h, weights=w)
        assert_allclose(np.exp(found), np.exp(expected), rtol=max(rtol, 1e-8), atol=atol + 1e-300)
        if not atol:
            assert_allclose(found, expected, rtol=1e-14, atol=max(1.01 * rtol, 1e-8))


def test_products_do_not_depend_on_threads_or_on_the_other_queries():
    X = np.random.default_rng(0).normal(size=(3000, 8))
    one, two = (KernelDensity(bandwidth=0.8, n_jobs=n_jobs).fit(X) for n_jobs in (1, 2))
    expected = one.score_samples(2 * X)
    assert_array_equal(two.score_samples(2 * X), expected)
    assert_exact([one.score(2 * row[None]) for row in X[:20]], expected[:20])


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("d", [1, 2])
def test_units_change_only_the_scale(unit, d):
    X = np.random.default_rng(0).normal(size=(100, d))
    plain, scaled = KernelDensity().fit(X), KernelDensity().fit(X * unit)
    assert_allclose(scaled.score_samples(X * unit) + d * np.log(unit), plain.score_samples(X), atol=1e-6)


def test_columns_matrices_and_scaled_metrics():
    rng = np.random.default_rng(0)
    X, Q, H = rng.normal(size=(40, 2)), 3 * rng.normal(size=(30, 2)), np.array([[0.5, -0.3], [-0.3, 0.4]])
    for covariance, options in (
        (H, {"bandwidth": H}),
        (4 * H, {"bandwidth": 2, "metric": "mahalanobis", "metric_params": {"V": H}}),
        (np.diag([0.25, 9]), {"bandwidth": [0.5, 3]}),
        (np.diag([0.25, 9]), {"bandwidth": 1, "metric": "seuclidean", "metric_params": {"V": [0.25, 9]}}),
    ):
        expected = np.logaddexp.reduce([stats.multivariate_normal(x, covariance).logpdf(Q) for x in X]) - np.log(40)
        assert_exact(KernelDensity(**options).fit(X).score_samples(Q), expected)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.usefixtures("either_way")
def test_adaptive_windows(kernel, d):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(900, d))
    Q = near_and_far(rng, X, 100)
    model = KernelDensity(bandwidth=0.5, kernel=kernel, adaptive=True).fit(X)
    pilot = log_density(X, X, 0.5, kernel)
    assert_allclose(model.width_factors_, np.exp((pilot.mean() - pilot) / max(d, 2)), rtol=1e-3)
    assert_exact(model.score_samples(Q), log_density(X, Q, 0.5 * model.width_factors_, kernel))


@pytest.mark.usefixtures("either_way")
def test_a_row_is_left_out_with_its_copies():
    X = np.random.default_rng(0).normal(size=(600, 2)).round(1)
    windows = sums.WindowSums(X, geometry_of(X, "euclidean", None, GAUSSIAN), GAUSSIAN)
    heights = log_heights(X, X, 0.05)
    expected = np.logaddexp.reduce(np.where(heights < 0, heights, -np.inf), axis=1)
    assert_exact(windows.log_sums(X, 0.05, skip_own=True), expected)


def test_threads_and_pickling_change_nothing():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    one, two = (KernelDensity(n_jobs=n_jobs).fit(X) for n_jobs in (1, 2))
    expected = one.score_samples(2 * X)
    assert_array_equal(two.score_samples(2 * X), expected)
    assert_array_equal(pickle.loads(pickle.dumps(one)).score_samples(2 * X), expected)


def test_the_training_rows_are_copied():
    X = np.random.default_rng(0).normal(size=(50, 2))
    Q, model = X.copy(), KernelDensity(bandwidth=1).fit(X)
    X += 5
    assert_exact(model.score_samples(Q), log_density(Q, Q, 1))


@pytest.mark.parametrize("points", [3, [7, 200], [[0.5, -40.0], 5]])
def test_any_grid_is_exact(points):
    X = np.random.default_rng(0).normal(size=(300, 2))
    (x, y), values = KernelDensity(bandwidth=0.2).fit(X).grid(points, limits=(-4, 4))
    nodes = np.array([(a, b) for a in x for b in y])
    assert_allclose(values.ravel(), np.exp(log_density(X, nodes, 0.2)), rtol=1e-8)


def test_an_outlier_leaves_the_bulk_resolved():
    X = np.append(np.random.default_rng(0).normal(size=200), 1000)[:, None]
    (x,), values = KernelDensity().fit(X).grid()
    assert values.min() >= 0 and x[-1] > 1000 and (np.diff(x) > 0).all()
    assert np.count_nonzero(np.abs(x) < 3) > 200
    assert np.abs(values - stats.norm.pdf(x)).max() < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": "wide"}, "'scott'"),
        ({"bandwidth": [1, 2, 3]}, "each of the 2 columns"),
        ({"bandwidth": [[1, 2], [2, 1]]}, "positive definite"),
        ({"kernel": "box"}, "Unknown kernel"),
        ({"rtol": -1}, "rtol"),
        ({"metric": "cosine"}, "cannot be normalised"),
        ({"metric": "hamming"}, "cannot be normalised"),
        ({"metric": "minkowski", "metric_params": {"w": [1, 0]}}, "ignores some direction"),
        ({"metric": "haversine", "kernel": "hypercube"}, "hypercube"),
        ({"metric": "haversine", "bandwidth": [1, 2]}, "one number"),
        ({"bounds": (0.5, None)}, "outside its bounds"),
        ({"bounds": (1, 0)}, "below its high"),
        ({"bounds": (0, 1), "bandwidth": 1e3}, "reflect each window"),
        ({"bounds": (0, 1), "bandwidth": [[2, 1], [1, 2]]}, "tilted"),
    ],
)
def test_bad_parameters_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**options).fit(np.random.default_rng(0).random((20, 2)))
