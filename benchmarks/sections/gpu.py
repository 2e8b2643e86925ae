"""`Index.query` on a card, beside brute force in PyTorch and FlashLib."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import vicinal
from benchmarks.markdown import Table, duration
from benchmarks.timing import timed
from vicinal.search.gpu.devices import opened, why_absent

SHAPES = ((10_000_000, 128), (1_000_000, 768))
K, QUERIES, CHECKED = 10, 400_000, 32
# The peers get fewer queries, and torch.cdist's table holds this many distances.
FLASHLIB_QUERIES, CDIST_QUERIES, CDIST_TABLE = 32_768, 4096, 1 << 30

INTRODUCTION = f"""\
Queries a second for k = {K}, the best of three calls after a first. The rows are 1,000 overlapping clusters in 24
dimensions, mapped linearly, plus noise. Vicinal's time is that of `Index.query` from NumPy to NumPy, float64 step
included; the peers' rows and queries are already on the card. Setting up is building, uploading and one call of
{CDIST_QUERIES:,} queries. Lists are right if they hold the rows that float64 differences give."""

Search = Callable[[int], Any]  # the neighbours of so many of the first queries


def run(only: str) -> None:
    if (reason := why_absent("cuda")) is not None or opened("cuda").device.type != "cuda":
        print(f"This section needs an NVIDIA card. Here, `device='cuda'` {reason or 'is only interpreted'}.")
        return
    import torch

    table = Table(f"{INTRODUCTION} Card: {torch.cuda.get_device_name()}, under PyTorch {torch.__version__}.")
    for size, width in SHAPES:
        if only not in (name := f"{size}x{width}"):
            continue
        X, Q = np.split(_clusters(size + QUERIES, width), [size])
        truth = _true_neighbors(X, Q[:CHECKED])
        for library, count, make in _contenders():
            try:
                table.add({"rows": name, "library": library, **_measured(partial(make, X, Q), count, truth)})
            except Exception as error:
                if library == "Vicinal":
                    raise
                table.remarks.append(f"{library} failed on {name}: {type(error).__name__}: {str(error)[:200]}")
            torch.cuda.empty_cache()
    if not find_spec("flashlib"):
        table.remarks.append("FlashLib is not installed.")
    table.close()


def _contenders() -> Iterator[tuple[str, int, Callable[..., Search]]]:
    yield "Vicinal", QUERIES, _vicinal
    yield "torch.cdist and topk", CDIST_QUERIES, _cdist
    for dtype in ("float16", "float32") if find_spec("flashlib") else ():
        yield f"FlashLib, {dtype}", FLASHLIB_QUERIES, partial(_flashlib, dtype)


def _measured(make: Callable[[], Search], count: int, truth: np.ndarray) -> dict[str, str]:
    building, search = timed(make)
    building += timed(search, CDIST_QUERIES)[0]
    _, *calls = (timed(search, count) for _ in range(4))
    seconds, found = min(calls, key=lambda call: call[0])
    right = (np.sort(found[:CHECKED]) == np.sort(truth)).all(axis=1).sum()
    return {
        "setting up": duration(building),
        "queries a second": f"{count / seconds:,.0f}",
        "right": f"{right} of {CHECKED}",
    }


def _vicinal(X: np.ndarray, Q: np.ndarray) -> Search:
    index = vicinal.Index(X, device="cuda")
    return lambda count: index.query(Q[:count], K)[1]


def _cdist(X: np.ndarray, Q: np.ndarray) -> Search:
    import torch

    rows, queries = _on_card(X), _on_card(Q[:CDIST_QUERIES])

    def search(count: int) -> np.ndarray:
        parts = queries[:count].split(CDIST_TABLE // len(rows))
        return torch.cat([torch.cdist(part, rows).topk(K, largest=False).indices for part in parts]).cpu().numpy()

    return search


def _flashlib(dtype: str, X: np.ndarray, Q: np.ndarray) -> Search:
    from flashlib import flash_knn

    rows, queries = _on_card(X, dtype), _on_card(Q[:FLASHLIB_QUERIES], dtype)
    return lambda count: flash_knn(queries[:count], rows, K)[1].cpu().numpy()


def _on_card(rows: np.ndarray, dtype: str = "float32") -> Any:
    import torch

    return torch.from_numpy(rows).to(opened("cuda").device, getattr(torch, dtype))


def _clusters(size: int, width: int) -> np.ndarray:
    rng, rows = np.random.default_rng(0), np.empty((size, width), np.float32)
    normal = partial(rng.standard_normal, dtype=np.float32)
    centres, mapping = normal((1000, 24)), normal((24, width)) / 24**0.5
    for part in np.array_split(rows, size // 50_000 + 1):
        part[:] = (centres[rng.integers(1000, size=len(part))] + normal((len(part), 24))) @ mapping
        part += 0.1 * normal(part.shape)
    return rows


def _true_neighbors(X: np.ndarray, Q: np.ndarray) -> np.ndarray:
    import torch

    parts = _on_card(X).split((1 << 26) // X.shape[1])
    lengths = (torch.cat([(part.double() - query).norm(dim=1) for part in parts]) for query in _on_card(Q, "float64"))
    return torch.stack([each.topk(K, largest=False).indices for each in lengths]).cpu().numpy()
