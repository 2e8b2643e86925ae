"""What the interpreter would let pass: that the kernels compile for real cards, and that tensors stay on theirs."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gpu.backends import HAS_EXTRA, few
from oracle import all_distances, assert_exact
from search.layouts import draw, noise
from vicinal import Index
from vicinal.search.gpu import devices
from vicinal.search.gpu.tiling import BYTES, HALVES

pytestmark = pytest.mark.skipif(not HAS_EXTRA, reason="needs vicinal[gpu]; run make test-gpu")


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_for_tensor_cores_within_the_shared_memory_of_small_cards(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_for.py")
    command = [sys.executable, "-W", "error::UserWarning", script, str(capability)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = [line.split() for line in done.stdout.splitlines()]
    assert {name for name, *_ in built} == {"best_scores", "in_reach", "measure"}
    assert all(multiplies == str(name == "best_scores") for name, _, multiplies in built)
    assert max(int(shared) for _, shared, _ in built) <= (99 if capability == 80 else 227) * 1024


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("coding", [BYTES, HALVES])
def test_no_tensor_takes_torchs_default_device_or_type(card, coding):
    import torch

    card.use(coding)
    X, Q = draw(noise, 120, 12, queries=2, dtype=np.float32)
    X.flags.writeable = Q.flags.writeable = False
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            assert_exact(Index(X, n_jobs=1, device="cuda"), X, Q, ks=[2])
    finally:
        torch.set_default_dtype(torch.float32)
    card.assert_did_all()


def test_queries_of_several_batches_are_numbered_in_order_and_come_in_pieces(monkeypatch):
    monkeypatch.setattr("vicinal.search.gpu.screen._DOWNLOAD", 3)
    X, Q = draw(noise, 100, 12, queries=few(132, 1000), dtype=np.float32)
    table, gpu = all_distances(X, Q), devices.opened("cuda")
    radii = np.where(np.arange(len(Q)) % 26 == 1, np.sort(table)[:, 3:5].mean(axis=1), 1e-3)
    with gpu.selected():
        screen = gpu.screen(gpu.uploaded([(slice(0, 100), X)], X.shape), BYTES, 16, room=1024)
        pieces = list(screen.pairs(Q, 0, radii))
    queries, rows = map(np.concatenate, zip(*pieces, strict=True))
    assert screen.batch_size(0) == 128 and max(len(each) for each, _ in pieces) == 3
    assert queries.dtype == rows.dtype == np.int32 and (np.diff(queries) >= 0).all()
    assert sorted(zip(queries, rows, strict=True)) == list(zip(*np.nonzero(table <= radii[:, None]), strict=True))


@pytest.mark.parametrize(("name", "number"), [("cuda", 2), ("cuda:1", 1)])
def test_a_card_is_selected_for_its_work_and_has_finished_it_afterwards(monkeypatch, name, number):
    import torch

    from vicinal.search.gpu.screen import Gpu

    answers = {"current_device": 2, "mem_get_info": (50, 99), "memory_reserved": 30, "memory_allocated": 10}
    answers |= {"device": mock.MagicMock(), "current_stream": mock.create_autospec(torch.cuda.Stream)}
    for function, answer in answers.items():
        monkeypatch.setattr(
            torch.cuda, function, mock.create_autospec(getattr(torch.cuda, function), return_value=answer)
        )
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with (gpu := Gpu(name)).selected():
        torch.cuda.device.assert_called_once_with(torch.device("cuda", number))
        assert gpu.free_bytes() == 70
    answers["current_stream"].synchronize.assert_called_once()


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("CUDA error: out of memory", MemoryError),
        ("Triton Error [CUDA]: out of memory", MemoryError),
        ("CUDA error: an illegal memory access was encountered", RuntimeError),
    ],
)
def test_a_full_card_is_told_from_a_failing_one(message, raised):
    with pytest.raises(raised, match=message[-13:]), devices.opened("cuda").selected():
        raise RuntimeError(message)
