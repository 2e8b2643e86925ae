"""The rule against a naive one in exact fractions, on small grids where nearly everything ties."""

from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

from vicinal import KNeighborsClassifier, KNeighborsRegressor
from vicinal._runtime.growing import Growing
from vicinal.classify import voting
from vicinal.classify.targets import Labels, Targets, encode
from vicinal.search import Duplicates, Neighborhoods


def by_rank(distances):
    return np.broadcast_to(np.arange(distances.shape[1], 0, -1), distances.shape)


def naive_votes(X, query, k, weights, ties, sample_weight):
    """Return each row's Manhattan distance and its vote."""
    distances = np.abs(X - query).sum(axis=1).tolist()
    nearest = sorted(range(len(X)), key=distances.__getitem__)[:k]
    votes = [Fraction(0)] * len(X)
    for place, holder in enumerate(nearest):
        sharers = [holder] if ties == "first" else [row for row in range(len(X)) if distances[row] == distances[holder]]
        for row in sharers:
            votes[row] += Fraction(k - place if weights is by_rank else 1, len(sharers)) * Fraction(sample_weight[row])
    if weights == "distance":
        at_zero = [vote * (distance == 0) for vote, distance in zip(votes, distances, strict=True)]
        votes = at_zero if any(at_zero) else [vote / (d or 1) for vote, d in zip(votes, distances, strict=True)]
    return distances, votes


def naive_election(distances, votes, y, classes, ties, priors, sample_weight):
    by_level = {label: defaultdict(Fraction) for label in classes}
    for distance, vote, label in zip(distances, votes, y, strict=True):
        factor = 1 if priors is None else Fraction(priors[label]) / Fraction(sample_weight[y == label].sum())
        by_level[label][distance] += vote * factor
    totals = {label: sum(by_level[label].values()) for label in classes}
    levels = sorted(set(distances)) if ties == "nearest" else []
    winner = max(classes, key=lambda label: (totals[label], [by_level[label][level] for level in levels]))
    return winner, [float(total / sum(totals.values())) for total in totals.values()]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, d, span = rng.integers(4, 60), rng.integers(1, 4), rng.choice([2, 4, 30])
    X, Q = rng.integers(0, span, (n, d)), rng.integers(0, span, (12, d))
    y = rng.permutation(np.arange(n) % rng.integers(2, 5))
    k = int(rng.choice([1, 2, 3, rng.integers(1, n), n - 1]))
    sample_weight = rng.integers(1, 9, n) / 4 if rng.random() < 0.5 else None
    return rng, X, y, Q, k, sample_weight


def naive_polls(X, Q, y, k, weights, ties, sample_weight):
    """Yield distances, votes, targets and row weights for each query, and then for each row left out."""
    sample_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    for query, left_out in [*((query, -1) for query in Q), *zip(X, range(len(X)), strict=True)]:
        kept = np.arange(len(X)) != left_out
        yield *naive_votes(X[kept], query, k, weights, ties, sample_weight[kept]), y[kept], sample_weight[kept]


@pytest.mark.parametrize("ties", ["nearest", "first"])
@pytest.mark.parametrize("weights", ["uniform", "distance", by_rank])
def test_classifier_matches_the_naive_rule(weights, ties):
    for seed in range(30):
        rng, X, y, Q, k, sample_weight = random_problem(seed)
        classes = np.unique(y)
        priors = rng.integers(1, 10, len(classes)) / 10 + rng.random(len(classes)) if seed % 3 == 0 else None
        model = KNeighborsClassifier(k, weights=weights, p=1, priors=priors, ties=ties).fit(X, y, sample_weight)
        elections = [
            naive_election(distances, votes, labels, classes, ties, priors, row_weights)
            for distances, votes, labels, row_weights in naive_polls(X, Q, y, k, weights, ties, sample_weight)
        ]
        winners, posteriors = map(list, zip(*elections, strict=True))
        found = np.vstack([model.predict_proba(Q), model.predict_proba(None)])
        np.testing.assert_allclose(found, posteriors, rtol=1e-13, err_msg=f"{seed=}")
        assert [*model.predict(Q), *model.predict(None)] == winners == found.argmax(axis=1).tolist(), seed


@pytest.mark.parametrize("ties", ["nearest", "first"])
@pytest.mark.parametrize("weights", ["uniform", "distance", by_rank])
def test_regressor_matches_the_naive_rule(weights, ties):
    for seed in range(15):
        rng, X, _, Q, k, sample_weight = random_problem(seed)
        y = rng.lognormal(0, 8, (len(X), 2)) * [1, -1]
        model = KNeighborsRegressor(k, weights=weights, p=1, ties=ties).fit(X, y, sample_weight)
        means = [
            np.average(targets, axis=0, weights=np.array(votes, float))
            for _, votes, targets, _ in naive_polls(X, Q, y, k, weights, ties, sample_weight)
        ]
        np.testing.assert_allclose(np.vstack([model.predict(Q), model.predict(None)]), means, 1e-13, err_msg=f"{seed=}")


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
def test_row_order_changes_no_bit_of_a_prediction(weights):
    for seed in range(20):
        rng, X, y, Q, k, _ = random_problem(seed)
        sample_weight, targets, order = rng.lognormal(0, 3, len(X)), rng.normal(size=len(X)), rng.permutation(len(X))
        answers = []
        for rows in (np.arange(len(X)), order):
            classifier = KNeighborsClassifier(k, weights=weights, priors="uniform")
            classifier.fit(X[rows], y[rows], sample_weight[rows])
            regressor = KNeighborsRegressor(k, weights=weights).fit(X[rows], targets[rows], sample_weight[rows])
            left_out = np.column_stack([classifier.predict_proba(None), regressor.predict(None)])[rows.argsort()]
            answers.append(np.vstack([np.column_stack([classifier.predict_proba(Q), regressor.predict(Q)]), left_out]))
        np.testing.assert_array_equal(*answers)


class NaiveIndex:
    """Lists every row or every group for each query, so that a test decides whether copies are grouped."""

    metric = "euclidean"

    def __init__(self, X, grouped):
        self.X, self.n_rows, self.voters, self.copies = X, len(X), X, None
        if grouped:
            self.voters, group_of, sizes = np.unique(X, axis=0, return_inverse=True, return_counts=True)
            self.copies = Duplicates(offsets=np.r_[0, sizes.cumsum()], members=group_of.argsort(), group_of=group_of)

    def visit_nearest(self, Q, k, visit):
        distances = np.linalg.norm((self.X if Q is None else Q)[:, None] - self.voters, axis=2)
        offsets = np.arange(0, distances.size + 1, len(self.voters))
        visit(
            Neighborhoods(np.arange(len(distances)), offsets, np.sort(distances).ravel(), distances.argsort().ravel())
        )


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_grouping_copies_changes_no_bit_of_a_prediction(weights):
    for seed in range(40):
        rng, X, y, Q, k, _ = random_problem(seed)
        sample_weight = rng.lognormal(0, 3, len(X)) if seed % 2 else None
        classes, labels = encode(y)
        priors = rng.random(len(classes)) if seed % 3 else None
        y_real, rule = rng.lognormal(0, 8, (len(X), 2)), voting.Rule(k, weights, share_ties=True)
        given = None if sample_weight is None else Growing(sample_weight)
        outputs = [Labels(classes, Growing(labels), priors, given and Targets(Growing(y_real[:, :0]), given))]
        targets, answers = Targets(Growing(y_real), given), []
        for index in (NaiveIndex(X, grouped=False), NaiveIndex(X, grouped=True)):
            posteriors = [voting.estimate_posteriors(index, queries, rule, outputs)[0] for queries in (Q, None)]
            means = [voting.regress(index, queries, rule, targets) for queries in (Q, None)]
            answers.append(np.hstack([np.vstack(posteriors), np.vstack(means)]))
        np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("queries", [np.arange(50.0)[:, None], None])
def test_first_ties_give_the_same_answer_in_several_batches(monkeypatch, queries):
    model = KNeighborsRegressor(3, ties="first").fit(np.arange(50)[:, None] % 20, np.arange(50))
    expected = model.kneighbors(queries, return_distance=False).mean(axis=1)
    monkeypatch.setattr(voting, "_NEIGHBORS_PER_BATCH", 21)
    np.testing.assert_array_equal(model.predict(queries), expected)
