"""Random mixes of layout, size, scale, type, metric, path and k. `make fuzz` runs many more, with bounds checked."""

import os

import numpy as np
import pytest

from oracle import assert_exact, assert_restricted
from search.layouts import KINDS, draw, every_scale, forced
from vicinal import Index
from vicinal.metrics.registry import names

CASES = int(os.environ.get("VICINAL_CASES", "48"))
METRICS = [*names("screened"), "euclidean", "euclidean"]
# Around the ends of vectors, blocks, leaves, nodes and panels.
SIZES = [1, 2, 15, 17, 31, 32, 33, 64, 65, 255, 257, 511, 512, 513, 700, 1025, 1500, 3000, 8193]
WIDTHS = [1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 65, 130]
SCALES = {
    np.float32: [1e-43, 1e-30, 1e-5, 1e6, "largest"],
    np.float64: [1e-320, 1e-300, 1e-170, 1e-40, 1e-20, 1e-5, 1e12, 1e20, 1e150, 1e270, "largest"],
}


def rescaled(X, Q, scale, remoteness):
    with np.errstate(all="ignore"):
        if scale == "largest":
            peak = max(abs(X).max(), abs(Q).max(), 1)
            X, Q, scale = X / peak, Q / peak, np.finfo(X.dtype).max
        return np.nan_to_num(X * scale), np.nan_to_num((Q * scale * remoteness).astype(X.dtype))


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_case_equals_the_oracle(seed):
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    metric = METRICS[seed % len(METRICS)]
    # Weighted differences refuse values near float64's largest, and the oracle rounds otherwise near its smallest.
    is_weighted = metric in ("seuclidean", "mahalanobis")
    kind, size, width = pick(KINDS if is_weighted else [*KINDS, every_scale]), pick(SIZES), pick(WIDTHS)
    width = {"haversine": 2, "mahalanobis": min(width, 33)}.get(metric, width)
    dtype = np.float64 if kind is every_scale else pick([np.float64, np.float32])
    X, Q = draw(kind, size, width, pick([1, 3, 5, 20, 33, 70] if size < 1000 else [1, 5, 33]), dtype, seed)
    scales = SCALES[dtype][2:-2] if is_weighted else SCALES[dtype]
    X, Q = rescaled(X, Q, pick([1] * 8 + scales), pick([1] * 6 + [0, 1e3, 1e14, 1e17]))
    options = {"metric": metric}
    if metric == "minkowski":
        options["p"] = pick([0.5, 1.01, 3, 7, 33, 600])
    elif metric == "seuclidean":
        options["metric_params"] = {"V": 10 ** rng.uniform(-6, 6, width)}
    elif metric == "mahalanobis":
        options["metric_params"] = {"VI": np.atleast_2d(np.cov(rng.normal(size=(width, 3 * width + 2))))}
    elif metric == "haversine":
        X, Q = np.fmod(X, 3), np.fmod(Q, 3)
    elif metric == "packed_hamming":
        X, Q = (np.fmod(rows, 128).round() for rows in (X, Q))
    paths = []
    if "hamming" not in metric and options.get("p", 2) <= 4:
        paths = ["tree", "panels", "cells"] + ["axes"] * (metric in ("euclidean", "cosine", "sqeuclidean"))
    if paths and rng.random() < 0.5:
        index = forced(X, pick(paths), **options)
    else:
        index = Index(X, algorithm=pick(["auto", "brute", "partial", "tree"]), **options)
    leave_one_out = size <= 513 and width < 20 and rng.random() < 0.2
    assert_exact(
        index, X, None if leave_one_out else Q, (1, pick([2, 5, 12, 13, 16, 17, 32, 33, 200, size])), **options
    )
    numbers = np.sort(rng.permutation(size)[: pick([size // 20, size // 2]) + 1])
    assert_restricted(index, Index(X[numbers], **options), Q, numbers, numbers)
