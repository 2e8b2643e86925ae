import numpy as np
import pytest
from scipy import sparse

from vicinal import KNeighborsClassifier, PrototypeSelector, select_prototypes

rng = np.random.default_rng(0)
y = rng.integers(3, size=600)
# Copies, some with other labels, and rows of zeros.
DENSE = (rng.normal(y[:, None] * np.arange(12) % 3, 1) * (rng.random((600, 12)) < 0.4))[rng.permutation(600) % 550]
WIDE = sparse.hstack([sparse.csr_matrix((600, 5000)), DENSE], "csr")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("method", ["hart", "wilson", "drop3"])
def test_sparse_rows_keep_what_dense_ones_do(method, metric):
    kept, expected = (select_prototypes(rows, y, method, metric=metric) for rows in (WIDE, DENSE))
    np.testing.assert_array_equal(kept, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_condensed_rows_classify_all_the_others(method, metric):
    rows = sparse.coo_matrix(
        sparse.random(500, 3000, 0.004, rng=0)
        + sparse.coo_matrix((np.ones(500), (np.arange(500), y[:500])), (500, 3000))
    )
    kept, labels = PrototypeSelector(method, metric=metric).fit_resample(rows, y[:500])
    assert type(kept) is type(rows) and len(labels) < 100
    assert KNeighborsClassifier(1, metric=metric).fit(kept, labels).score(rows, y[:500]) == 1


def test_fcnn_starts_from_the_same_centres():
    X = np.random.default_rng(0).normal(20 * np.eye(3)[y], 1)
    wide = sparse.hstack([X, sparse.csr_matrix((600, 5000))])
    np.testing.assert_array_equal(select_prototypes(wide, y), select_prototypes(X, y))


def test_only_narrow_rows_take_the_geometric_methods():
    np.testing.assert_array_equal(*(select_prototypes(rows, y, "gabriel") for rows in (WIDE[:, -12:], DENSE)))
    with pytest.raises(ValueError, match="needs dense rows"):
        select_prototypes(WIDE, y, "gabriel")
