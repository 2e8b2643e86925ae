import numpy as np
import pytest
from scipy import sparse
from sklearn import neighbors as peer
from sklearn.utils.estimator_checks import parametrize_with_checks

import vicinal
from vicinal import LocalOutlierFactor

X, Q = np.split(np.random.default_rng(0).standard_t(3, (400, 3)), [300])


# scikit-learn's own suite runs them with novelty.
@parametrize_with_checks([LocalOutlierFactor(5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "contamination": 0.1}, {"n_neighbors": 3, "p": 1}])
def test_scores_are_scikit_learns(container, options):
    rows, queries = container(X), container(Q)
    ours, theirs = (module.LocalOutlierFactor(novelty=True, **options).fit(rows) for module in (vicinal, peer))
    np.testing.assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-9)
    np.testing.assert_allclose(ours.decision_function(queries), theirs.decision_function(queries), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_array_equal(*(each.set_params(novelty=False).fit_predict(rows) for each in (ours, theirs)))


def test_more_rows_give_the_scores_of_one_fit():
    model, whole = LocalOutlierFactor().fit(X).partial_fit(Q), LocalOutlierFactor().fit(np.vstack([X, Q]))
    np.testing.assert_array_equal(model.negative_outlier_factor_, whole.negative_outlier_factor_)


@pytest.mark.parametrize("options", [{"contamination": 0.6}, {"contamination": "all"}, {"n_neighbors": None}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LocalOutlierFactor(**options).fit(X)
