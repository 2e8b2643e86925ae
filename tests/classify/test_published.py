"""Accuracies on real data that others have published, or that follow from the tie rules."""

import pytest

from vicinal import KNeighborsClassifier

PUBLISHED = {
    "optdigits": [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89],
    "pendigits": [97.74, 97.37, 97.80, 97.66, 97.60, 97.57, 97.54, 97.54, 97.46, 97.48, 97.34],
}


def accuracy(data, k, **options):
    model = KNeighborsClassifier(k, **options).fit(data["X_train"], data["y_train"])
    return round(100 * model.score(data["X_test"], data["y_test"]), 2)


@pytest.mark.parametrize("name", PUBLISHED)
def test_first_ties_reproduce_the_published_table(dataset, name):
    data = dataset(name)
    assert [accuracy(data, k, ties="first") for k in range(1, 12)] == PUBLISHED[name]


def test_one_neighbour_errs_on_3_09_percent_of_mnist(dataset):
    assert accuracy(dataset("mnist"), 1) == 96.91


def test_nearest_ties_gain_most_of_a_point_on_letter(dataset):
    data = dataset("letter")
    assert accuracy(data, 4, ties="first") == pytest.approx(94.92, abs=0.011)
    assert accuracy(data, 4) > 95.6
