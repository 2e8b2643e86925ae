"""Search among some rows, and by inner product, beside FAISS's flat indexes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import clusters, noise, real
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_in_turn
from benchmarks.workloads import Workload, load_each
from vicinal import Index

WORKLOADS = [
    Workload("glove", partial(real, "glove50_100k", 2_000), "float32"),
    Workload("noise-128", partial(noise, 100_000, 128, 2_000), "float32"),
    Workload("clusters-384", partial(clusters, 50_000, 384, 2_000, near=24), "float32"),
]
SHARES, MASKS, BATCH = (0.5, 0.05, 0.001), 20, 200

WHERE = f"""\
`Index.query(Q, 10, where=mask)` beside `IndexFlatL2.search` with an `IDSelectorBitmap` that is packed beforehand. Times
are for one call, of one query or of {BATCH}. Each of {MASKS} single queries has a random mask of its own."""
INNER_PRODUCT = """\
`Index(X, "inner_product")` beside `IndexFlatIP`: the build and 2,000 queries, for k = 10. Norms are also multiplied by
log-normal factors, or a few of them by a million."""


def run_where(only: str) -> None:
    import faiss

    table, speed_ups = Table(WHERE), {}
    for name, problem in load_each(WORKLOADS, only, table.remarks):
        X, Q, k = problem.X, problem.Q, problem.k
        index, flat = Index(X), faiss.IndexFlatL2(X.shape[1])
        flat.add(X)
        for share in SHARES:
            masks = np.random.default_rng(0).random((MASKS, len(X))) < share
            bitmaps = list(np.packbits(masks, axis=1, bitorder="little"))
            selectors = [faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap)) for bitmap in bitmaps]
            for label, batches in (("one", np.split(Q[:MASKS], MASKS)), ("batch", [Q[:BATCH]])):
                (own, ours), (peer, theirs) = best_in_turn(
                    partial(_each, partial(index.query, k=k), batches, "where", masks),
                    partial(_each, partial(flat.search, k=k), batches, "params", selectors),
                )
                _check(ours, theirs)
                speed_ups[case := f"{name}, {share:.1%} kept, {label}"] = peer / own
                seconds = {"FAISS": duration(peer / len(batches)), "Vicinal": duration(own / len(batches))}
                table.add({"case": case, **seconds, "speed-up": times(peer / own)})
    table.summarise("Speed-up", speed_ups)
    table.close()


def run_inner_product(only: str) -> None:
    import faiss

    def by_faiss(X: np.ndarray, Q: np.ndarray) -> np.ndarray:
        flat = faiss.IndexFlatIP(X.shape[1])
        flat.add(X)
        # Below its threshold FAISS does without BLAS, and is several times slower.
        usual, faiss.cvar.distance_compute_blas_threshold = faiss.cvar.distance_compute_blas_threshold, 1
        try:
            return flat.search(Q, 10)[1]
        finally:
            faiss.cvar.distance_compute_blas_threshold = usual

    def by_index(X: np.ndarray, Q: np.ndarray) -> np.ndarray:
        return Index(X, "inner_product").query(Q, 10)[1]

    table, speed_ups = Table(INNER_PRODUCT), {}
    for name, problem in load_each(WORKLOADS, only, table.remarks):
        rng, size = np.random.default_rng(0), (len(problem.X), 1)
        factors = {
            "as they are": 1,
            "log-normal": rng.lognormal(0, 1, size),
            "outliers": 1 + 1e6 * (rng.random(size) < 3e-5),
        }
        for norms, factor in factors.items():
            X = (problem.X * factor).astype(np.float32)
            (own, ours), (peer, theirs) = best_in_turn(*(partial(each, X, problem.Q) for each in (by_index, by_faiss)))
            _check(ours, theirs)
            speed_ups[case := f"{name}, {norms}"] = peer / own
            table.add(
                {"rows, norms": case, "FAISS": duration(peer), "Vicinal": duration(own), "speed-up": times(peer / own)}
            )
    table.summarise("Speed-up", speed_ups)
    table.close()


def _each(search: Callable, batches: list[np.ndarray], keyword: str, choices: Any) -> np.ndarray:
    return np.vstack([search(batch, **{keyword: choice})[1] for batch, choice in zip(batches, choices, strict=False)])


def _check(ours: np.ndarray, theirs: np.ndarray) -> None:
    """FAISS computes in float32, so a few near ties may fall otherwise."""
    if np.mean(ours == theirs) < 0.97:
        raise AssertionError("The neighbours differ from FAISS's")
