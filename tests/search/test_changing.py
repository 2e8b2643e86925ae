"""After any additions and removals, an index answers as a fresh one on the remaining rows does."""

import copy
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

from oracle import assert_exact, assert_same
from vicinal import Index, load, save
from vicinal.search import changes, out_of_core, segment
from vicinal.search.bands import laid_out


@pytest.fixture
def builds(monkeypatch):
    """The number of rows in each shard that is built."""
    sizes = []

    def counting(metric, rows, *options):
        sizes.append(len(rows))
        return laid_out(metric, rows, *options)

    monkeypatch.setattr(out_of_core, "laid_out", counting)
    return sizes


def lists_of(index, Q, k):
    lists = {}

    def keep(found):
        for query, start, stop in zip(found.queries, found.offsets, found.offsets[1:], strict=False):
            assert query not in lists
            lists[query] = found.rows[start:stop]

    index.visit_nearest(Q, k, keep)
    return [lists[query] for query in range(len(Q))]


def assert_as_fresh(index, everything, numbers, Q, k, **options):
    assert_same([index.row_numbers, index.n_rows], [numbers, len(numbers)])
    fresh, k = Index(everything[numbers], **options), min(k, len(numbers) - (Q is None))
    for queries in [None] if Q is None else [Q, Q[:1]]:
        distances, places = fresh.query(queries, k)
        assert_same(index.query(queries, k), (distances, numbers[places]))
        distances, places, offsets = fresh.query_radius(queries, radii := distances[:, -1])
        assert_same(index.query_radius(queries, radii), (distances, numbers[places], offsets))
        assert_same([index.count_radius(queries, radii)], [np.diff(offsets)])
        if queries is not None:
            assert_same(lists_of(index, queries, k), np.split(numbers[places], offsets[1:-1]))


def normal(width):
    return lambda rng, n: rng.normal(size=(n, width))


def with_zero_rows(rng, n):
    return rng.normal(size=(n, 3)) * (rng.random((n, 1)) < rng.choice([0.7, 1]))


CASES = {
    "narrow": (normal(3), {}),
    "wide": (normal(40), {}),
    "ties": (lambda rng, n: rng.integers(12, size=(n, 3)) / 1, {}),
    "copies": (lambda rng, n: rng.integers(3, size=(n, 2)) / 1, {}),
    "both float types": (lambda rng, n: rng.normal(size=(n, 3)).astype(rng.choice(["f4", "f8"])), {}),
    "overflow and underflow": (lambda rng, n: rng.normal(size=(n, 2)) * rng.choice([1e-200, 1, 1e200]), {}),
    "manhattan": (normal(3), {"metric": "manhattan"}),
    "cosine": (with_zero_rows, {"metric": "cosine"}),
    "haversine": (lambda rng, n: rng.uniform(-1, 1, (n, 2)) * rng.choice([1.5, 3]), {"metric": "haversine"}),
    "hamming": (lambda rng, n: rng.integers(rng.choice([2, 3]), size=(n, 9)) / 1, {"metric": "hamming"}),
    "seuclidean": (normal(3), {"metric": "seuclidean"}),
    "given variances": (normal(3), {"metric": "seuclidean", "metric_params": {"V": [1, 4, 9]}}),
    "mahalanobis": (normal(3), {"metric": "mahalanobis"}),
    "given covariance": (normal(2), {"metric": "mahalanobis", "metric_params": {"V": [[2, 1], [1, 3]]}}),
}


@pytest.mark.parametrize("case", CASES)
def test_any_changes_give_a_fresh_index_s_answers(case, monkeypatch):
    (draw, options), rng = CASES[case], np.random.default_rng(len(case))
    # Any layout must do, so they are left to chance.
    for module in (changes, segment):
        monkeypatch.setattr(module, "build_cost", lambda n_rows, metric: rng.choice([1e3, 1e15], p=[0.02, 0.98]))
    everything = draw(rng, 600)
    index, numbers = Index(everything, **options), np.arange(600)
    for step in range(30):
        if rng.random() < 0.6 or len(numbers) < 60:
            rows = draw(rng, rng.choice([1, 9, 70, 400]))
            added = index.add(rows)
            assert_same([added], [len(everything) + np.arange(len(rows))])
            everything, numbers = np.concatenate([everything, rows]), np.append(numbers, added)
            if step % 4 == 0:
                first = 0 if index._options.traits.depends_on_rows else len(index._shards) - 1
                index._shards = changes.compacted(index._shards, first, None)
        else:
            count = rng.choice([1, 20, len(numbers) * 2 // 3])
            crowd = index.query(everything[-1:], count)[1]
            gone = [numbers[:count], numbers[-count:], rng.choice(numbers, count), crowd][rng.integers(4)]
            index.remove(gone)
            numbers = np.setdiff1d(numbers, gone)
        Q = None if step % 15 == 14 else np.concatenate([everything[-2:], draw(rng, 4)])
        assert_as_fresh(index, everything, numbers, Q, rng.choice([1, 4, 30]), **options)


def test_added_rows_are_found_as_the_oracle_finds_them():
    X = np.random.default_rng(0).integers(9, size=(700, 3)) / 7
    index = Index(X[:1])
    for rows in np.split(X[1:], [1, 300, 690]):
        index.add(rows)
    assert_exact(index, X, X[::40] + 0.1, ks=(1, 10, 700))
    assert_exact(index, X)


def test_numbers_are_never_given_twice_even_after_everything_is_removed():
    index = Index([[0.0], [1.0]], metric="mahalanobis")
    index.remove(index.row_numbers)
    assert (index.n_rows, index.count_radius([[0.0]], 9).tolist(), index.query_radius()[2].tolist()) == (0, [0], [0])
    with pytest.raises(ValueError, match="only 0 rows"):
        index.query([[0.0]])
    index = pickle.loads(pickle.dumps(index))
    assert index.add([[5.0]]).tolist() == [2]
    with pytest.raises(ValueError, match="singular"):
        index.query([[0.0]])
    index = pickle.loads(pickle.dumps(index))
    index.add([[7.0], [9.0]])
    assert_same(index.query([[8.5]], 2), ([[0.25, 0.75]], [[4, 3]]))


@pytest.mark.parametrize(
    ("change", "argument", "message"),
    [
        ("add", [[0, 0], [0, np.nan]], "NaN, at row 1, column 1"),
        ("add", [[0, 0, 0]], "3 columns, but the index has 2"),
        ("add", [0, 0], "2-D"),
        ("remove", [0, 7], "no row 7"),
        ("remove", [-1], "no row -1"),
        ("remove", [0, 1], "Row 1 has already been removed"),
        ("remove", [0, 5], "Row 5 has already been removed"),
        ("remove", [0.0], "integers"),
        ("remove", [True], "mask"),
    ],
)
def test_a_refused_change_changes_nothing(change, argument, message):
    X = np.arange(14.0).reshape(7, 2)
    index = Index(X[:4])
    index.add(X[4:])
    index.remove({1, 5})
    with pytest.raises(ValueError, match=message):
        getattr(index, change)(argument)
    assert_as_fresh(index, X, np.array([0, 2, 3, 4, 6]), X, 5)
    assert index.add(X[:1]) == 7


def test_an_interrupted_build_loses_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    X = np.random.default_rng(0).normal(size=(90, 3))
    index = Index(X[:50])
    index.add(X[50:])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(out_of_core, "laid_out", interrupt)
        index.query()
    assert_as_fresh(index, X, np.arange(90), None, 3)


def test_the_index_shares_nothing_with_its_input_or_its_copies():
    index, rows = Index([[0.0]]), np.ones((1, 1))
    for _ in range(3):
        index.add(rows)
        rows += 1
    twin, branch = copy.copy(index), index.extended([[-1.0]])
    twin.remove([3])
    index.add([[10.0]])
    assert [each.query([[0.0]], each.n_rows)[0].tolist() for each in (index, twin, branch)] == [
        [[0, 1, 2, 3, 10]],
        [[0, 1, 2]],
        [[0, 1, 1, 2, 3]],
    ]


def test_threads_see_whole_changes():
    """Each batch has a row at each of ten places, and the window holds two or three batches."""
    batch = np.arange(10.0).reshape(-1, 1)
    index, answers, added = Index(np.tile(batch, (2, 1))), [], []

    def slide():
        for step in range(150):
            added.append(index.add(batch))
            index.remove(np.arange(10) + 10 * step)
            answers.append(index.count_radius(batch, 0))

    def ask():
        answers.extend(index.count_radius(batch if turn % 3 else None, 0) + (turn % 3 == 0) for turn in range(150))

    threads = [threading.Thread(target=task) for task in (slide, ask, ask)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(answers) == 450
    assert all(set(counts) in ({2}, {3}) for counts in answers)
    assert_same([index.row_numbers], [np.concatenate(added[-2:])])


def test_a_stream_builds_few_rows_and_ends_as_a_fresh_index(builds):
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    index = Index(X[:100])
    for rows in np.split(X[100:], 299):
        index.add(rows)
        index.query(rows[:1], 5)
    assert sum(builds) < 4 * len(X)
    for row in X[:400]:
        index.query([row], 5)
    assert [shard.n_rows for shard in index._shards] == [len(X), 0]


def test_large_calls_do_not_build_all_rows_after_each_batch(builds):
    X = np.random.default_rng(0).normal(size=(5000, 200))
    index = Index(X[:500])
    for rows in np.split(X[500:], 9):
        index.add(rows)
        index.query(rows[:100], 3)
    assert sum(builds) < 3 * len(X)


def test_a_hole_around_the_queries_is_not_searched_for_long(measured_pairs):
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    index, centre = Index(X), np.zeros((1, 3))
    index.remove(hole := index.query(centre, 8000)[1])
    assert_as_fresh(index, X, np.setdiff1d(np.arange(len(X)), hole), np.repeat(centre, 20, 0), 5)
    measured_pairs.clear()
    index.query(np.repeat(centre, 2, 0), 5)
    assert sum(measured_pairs) < 200


@pytest.mark.parametrize("with_queries", [False, True])
def test_removed_rows_give_their_memory_back(with_queries):
    rows = np.random.default_rng(0).normal(size=(500, 20))

    def most_held():
        index = Index(np.tile(rows, (40, 1)) + np.arange(20_000)[:, None])
        index.remove(np.arange(19_000))
        held = [tracemalloc.get_traced_memory()[0]]
        for _ in range(60):
            index.add(rows)
            index.remove(index.row_numbers[:500])
            if with_queries:
                index.query(rows[:2], 3)
            held.append(tracemalloc.get_traced_memory()[0])
        return max(held)

    most_held()  # loads the kernels of whatever engines the planner picks on this processor, which stay in memory
    tracemalloc.start()
    try:
        assert most_held() < 6 * 2 * rows.nbytes
    finally:
        tracemalloc.stop()


def test_segments_do_not_pile_up_without_queries():
    index = Index([[0.0]])
    for _ in range(200):
        index.remove(index.add(np.zeros((5, 1)))[1:])
    assert len(index._shards) < 10


@pytest.mark.parametrize("options", [{"metric": "l1"}, {"metric": "seuclidean"}])
@pytest.mark.parametrize("gone", [[0, 7, 58, 59], range(60)])
def test_pickles_and_files_keep_the_numbers(options, gone, tmp_path):
    X = np.random.default_rng(0).normal(size=(70, 3))
    index = Index(X[:40], **options)
    index.add(X[40:60])
    index.remove(gone)
    save(index, tmp_path / "index")
    for other in (pickle.loads(pickle.dumps(index)), load(tmp_path / "index")):
        assert (other.metric, other.n_rows, other.add(X[60:])[0]) == (index.metric, index.n_rows, 60)
        assert_as_fresh(other, X, np.setdiff1d(np.arange(70), gone), X[:5], 4, **options)
