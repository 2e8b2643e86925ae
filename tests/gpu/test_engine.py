"""Which queries the card gets, in which codes and shards, and what that takes of either memory."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gpu.backends import HAS_EXTRA, few
from oracle import all_distances, assert_exact, assert_same, nearest
from search.layouts import draw, islands, noise
from vicinal import Index
from vicinal.search.gpu import card as cards
from vicinal.search.gpu import devices, engine, listing
from vicinal.search.gpu.tiling import BYTES, HALVES, LANES, WIDEST, group_size


def shards_of(index):
    return index._shards[0].engine._card._shards


def assert_nearest(index, X, Q, k=3):
    assert_same(index.query(Q, k), nearest(all_distances(X, Q), k))


def test_bytes_are_chosen_unless_an_outlier_spoils_their_scale(quick_card):
    X, Q = draw(noise, 60_000, 16, queries=3, dtype=np.float32)
    for coding in (BYTES, HALVES):
        assert_nearest(index := Index(X, device="cuda", expected_k=1), X, Q)
        assert [shard.coding for shard in shards_of(index)] == [coding]
        X[17] *= 1e3
    quick_card.assert_did_all()


def test_rows_far_from_the_origin_are_centred_for_their_codes(quick_card):
    X, Q = (rows + np.float32(1000) for rows in draw(noise, 60_000, 16, queries=3, dtype=np.float32))
    assert_nearest(index := Index(X, device="cuda", expected_k=1), X, Q)
    assert [shard.coding for shard in shards_of(index)] == [BYTES]


def test_the_kernels_count_the_groups_that_spoilt_bytes_read_again(card):
    X, Q = draw(noise, 600, 16, queries=1)
    X[17] *= 1e3
    assert_nearest(index := Index(X, device="cuda", expected_k=1), X, Q)
    assert [shard.coding for shard in shards_of(index)] == [HALVES]


@pytest.mark.parametrize(("kind", "expected"), [(noise, (8, 0)), (islands, (0, 8))])
def test_rows_that_no_codes_tell_apart_are_left_to_the_cpu(quick_card, kind, expected):
    quick_card.heed("_SCANNING")
    X, Q = draw(kind, 20_000, 12, queries=8)
    assert_nearest(Index(X, device="cuda"), X, Q)
    assert quick_card.take() == expected


def test_rows_beyond_the_cards_memory_pass_through_in_shards(card):
    card.use(BYTES)
    card.limit_memory(150_000)
    X, Q = draw(noise, 690, 12, queries=2)
    assert_exact(index := Index(X, device="cuda"), X, Q, ks=few([2], [1, 10, 200]))
    assert [shard.screen is not None for shard in shards_of(index)] == [True] * 3 + [False] * 3
    card.assert_did_all()


def test_far_queries_and_wide_radii_go_to_the_cpu(card):
    card.heed("_MOST_REACHED")
    X, Q = draw(noise, 250, 12, queries=4)
    index, cpu = Index(X, device="cuda"), Index(X)
    assert_nearest(index, X, Q * [[1], [1e3], [1], [1e300]])
    assert card.take() == (2, 2)
    radii = [2.0, 6.0, 2.5, np.inf]
    assert_same(index.query_radius(Q, radii), cpu.query_radius(Q, radii))
    assert card.take() == (2, 2)
    np.testing.assert_array_equal(index.count_radius(Q, radii), cpu.count_radius(Q, radii))
    assert card.take()[0] == 2
    assert_nearest(index, X, Q, 100)
    assert card.take() == (0, 4)


def test_small_batches_go_to_the_cpu_and_large_ones_to_the_card(quick_card):
    quick_card.heed("_pays")
    X, Q = draw(noise, 4000, 128, queries=1000, dtype=np.float32)
    index, cpu = Index(X, device="cuda", n_jobs=1), Index(X)
    for count in (1, 20):
        assert_exact(index, X, Q[:count], ks=[3])
        assert quick_card.take()[0] == 0 and not shards_of(index)
    assert_same(index.query(Q, 3), cpu.query(Q, 3))
    assert quick_card.take() == (1000, 0)


def test_one_query_pays_among_many_rows_unless_they_must_be_uploaded(card):
    card.heed("_pays")
    large = SimpleNamespace(size=10**7, space=SimpleNamespace(width=128))
    one, many = (SimpleNamespace(numbers=range(count), n_jobs=16) for count in (1, 10**5))
    assert engine.GpuEngine._pays(large, one, 1, 0)
    assert not engine.GpuEngine._pays(large, one, 8, 6 * 10**6)
    assert engine.GpuEngine._pays(large, many, 8, 6 * 10**6)


def test_narrow_rows_stay_in_the_tree_and_very_wide_ones_in_the_scan(card):
    card.heed("_NARROW")
    X, Q = draw(noise, 100, 3, queries=2)
    assert Index(X, device="cuda").algorithm == "tree"
    assert_nearest(Index(wide := np.eye(9, WIDEST), device="cuda"), wide, wide[:2], 1)
    assert card.take() == (0, 0)
    assert_nearest(Index(X, algorithm="brute", device="cuda"), X, Q)
    card.assert_did_all()


@pytest.mark.parametrize("size", [1, 8_388_480, 8_388_481, 10**7, 2 * 10**9])
def test_the_runs_of_any_shard_fit_a_grid(size):
    group = group_size(size, 768, 100)
    assert group >= 16 and group.bit_count() == 1 and -(-size // (LANES * group)) <= 65_535


def test_groups_are_those_that_were_timed():
    assert (group_size(10**7, 128, 10), group_size(10**6, 768, 10)) == (128, 16)


@pytest.mark.parametrize("memory", [1 << 32, 150_000])
def test_long_lists_come_in_batches_that_keep_to_the_budget(quick_card, monkeypatch, memory):
    quick_card.limit_memory(memory)
    monkeypatch.setattr(listing, "_BUDGET", 100)
    X, Q = draw(noise, 690, 12, queries=100)
    radii = np.where(np.arange(100) % 25 == 7, 9, np.linspace(2, 3, 100))
    assert_same(Index(X, device="cuda").query_radius(Q, radii), Index(X).query_radius(Q, radii))
    assert len(quick_card.batches) > 1 and quick_card.take()[1] == 4


def test_batches_shrink_so_that_many_shards_list_no_more_than_a_few(quick_card, monkeypatch):
    quick_card.limit_memory(150_000)
    monkeypatch.setattr(listing, "_BUDGET", 140)
    X, Q = draw(noise, 3000, 12, queries=20)
    assert_nearest(index := Index(X, device="cuda"), X, Q)
    assert len(shards_of(index)) > 16 and 3 * len(shards_of(index)) * max(quick_card.batches) <= 8 * 140 / 2
    assert quick_card.take() == (20, 0)
    assert_nearest(index, X, Q, 60)
    assert quick_card.take() == (0, 20)


def test_the_cpu_takes_its_queries_a_batch_at_a_time(quick_card, monkeypatch):
    quick_card.heed("_pays")
    monkeypatch.setattr(engine, "_BATCH", 7 * 12)
    X, Q = draw(noise, 120, 12, queries=30)
    assert_exact(index := Index(X, device="cuda"), X, Q)
    quick_card.take()
    index.query(Q, 3)
    assert sorted(quick_card.on_cpu) == [2, 7, 7, 7, 7]


def test_rows_in_a_file_are_searched_on_the_card(quick_card, tmp_path):
    X, Q = draw(noise, 900, 12, queries=20)
    np.save(path := tmp_path / "rows.npy", X)
    assert_nearest(Index(np.load(path, mmap_mode="r"), device="cuda"), X, Q)
    quick_card.assert_did_all()


def test_host_memory_does_not_follow_the_pairs_of_repeated_rows(quick_card, monkeypatch):
    """They differ in the last digits, so the index cannot hold them as one."""
    monkeypatch.setattr(listing, "_BUDGET", 1 << 14)
    monkeypatch.setattr(listing, "_EXCESS", 256)
    if HAS_EXTRA:
        monkeypatch.setattr("vicinal.search.gpu.screen._DOWNLOAD", 1 << 12)
    X = noise(rng := np.random.default_rng(0), 6000, 10)
    X[:2500] = 3 + 1e-12 * noise(rng, 2500, 10)
    index, Q = Index(X, device="cuda", n_jobs=1), X[2300:2600]
    expected = index.query(Q, 3)
    assert_same(expected, nearest(all_distances(X, Q), 3))
    assert 190 <= quick_card.take()[1] <= 200
    monkeypatch.setattr(engine.GpuEngine, "_on_cpu", lambda *_: None)  # the CPU's engines bound their own
    index.visit_nearest(twice := np.tile(Q, (2, 1)), 3, id)  # so that nothing compiles below
    tracemalloc.start()
    index.visit_nearest(twice, 3, id)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20  # The card lists a million pairs, which would take 8 MB before they are measured.


def test_exact_repeats_reach_the_card_once(card):
    X = np.tile(noise(np.random.default_rng(0), 8, 12), (500, 1))
    assert_nearest(index := Index(X, device="cuda"), X, X[:2], 2)
    assert shards_of(index)[0].screen.size == 8
    card.assert_did_all()


@pytest.mark.parametrize("failures", [1, 2, 99])
def test_a_card_that_runs_out_of_memory_is_laid_out_again_and_then_left(card, monkeypatch, recwarn, failures):
    card.use(BYTES)
    X, Q = draw(noise, 120, 12, queries=2)
    assert_nearest(index := Index(X, device="cuda"), X, Q)
    first = weakref.ref(shards_of(index)[0].screen)
    pairs, left = type(first()).pairs, iter(range(failures, -99, -1))

    def failing(screen, *arguments):
        if next(left) > 0:
            raise MemoryError if card.kind.__module__ == "gpu.backends" else __import__("torch").OutOfMemoryError
        return pairs(screen, *arguments)

    monkeypatch.setattr(type(first()), "pairs", failing)
    card.take()
    assert_nearest(index, X, Q)
    assert first() is None
    assert card.take() == ((0, 2) if failures == 99 else (2, 0))
    assert any("too little free memory" in str(each.message) for each in recwarn) == (failures == 99)


def test_a_full_card_is_used_once_it_has_room_again(card):
    X, Q = draw(noise, 120, 12, queries=2)
    index = Index(X, device="cuda")
    card.limit_memory(1000)
    with pytest.warns(UserWarning, match="too little free memory"):
        assert_nearest(index, X, Q)
    assert card.take() == (0, 2)
    card.limit_memory(1 << 30)
    assert_nearest(index, X, Q)
    card.assert_did_all()


def test_the_cards_memory_goes_with_the_index_without_waiting_for_the_collector(card):
    X, Q = draw(noise, 120, 12, queries=2)
    gc.disable()
    try:
        assert_nearest(index := Index(X, device="cuda", n_jobs=1), X, Q * [[1], [1e300]])
        screen = weakref.ref(shards_of(index)[0].screen)
        del index
        assert screen() is None
    finally:
        gc.enable()
    assert card.take() == (1, 1)


def test_a_process_that_has_lost_its_card_by_a_fork_searches_on_the_cpu(card, monkeypatch):
    X, Q = draw(noise, 120, 12, queries=2)
    assert_nearest(index := Index(X, device="cuda"), X, Q)
    card.assert_did_all()
    monkeypatch.setattr(devices, "_probe", lambda device, process: "cannot start CUDA")
    with pytest.warns(UserWarning, match="runs on the CPU, since device='cuda' cannot start CUDA"):
        assert_nearest(index, X, Q)
    assert card.take() == (0, 2)


def test_threads_and_batches_change_nothing(quick_card, monkeypatch):
    monkeypatch.setattr(engine, "_BATCH", 100 * 12)
    monkeypatch.setattr(engine, "_PIECE", 50)
    monkeypatch.setattr(cards, "_UPLOAD", 1000)
    X, Q = draw(noise, 500, 12, queries=450)
    for n_jobs in (1, 5):
        assert_nearest(Index(X, n_jobs=n_jobs, device="cuda"), X, Q)
        assert sorted(quick_card.batches) == [50, 100, 100, 100, 100]
        quick_card.assert_did_all()


def test_callers_take_turns_on_the_card(card):
    card.use(BYTES)
    X, Q = draw(noise, 120, 12, queries=8)
    indexes, gate = [Index(X, device="cuda"), Index(X, device="cuda")], threading.Barrier(4)

    def ask(at):
        gate.wait()
        assert_nearest(indexes[at % 2], X, Q[2 * at : 2 * at + 2])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
    card.assert_did_all()


def test_the_index_keeps_its_own_rows(card):
    X, Q = draw(noise, 120, 12, queries=2)
    index = Index(given := X.copy(), device="cuda")
    given[:] = 0
    assert_nearest(index, X, Q)
    card.assert_did_all()
