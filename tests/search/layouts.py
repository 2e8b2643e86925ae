"""Seeded rows of the kinds on which searches go wrong, and indexes that take a chosen path through the engine."""

from unittest import mock

import numpy as np

from vicinal import Index
from vicinal._data.sampling import sample_of
from vicinal.search import planner
from vicinal.search.scan import ProjectedEngine, ScanEngine
from vicinal.search.space import Space
from vicinal.search.tree import TreeEngine


def noise(rng, n, d):
    return rng.normal(size=(n, d))


def clusters(rng, n, d):
    return 10 * noise(rng, 12, d)[rng.integers(12, size=n)] + noise(rng, n, d)


def offset(rng, n, d):
    return 1.7e9 + noise(rng, n, d)


def islands(rng, n, d):
    return 1e6 * noise(rng, 5, d)[rng.integers(5, size=n)] + 1e-3 * noise(rng, n, d)


def outliers(rng, n, d):
    return noise(rng, n, d) * np.where(rng.random((n, 1)) < 0.05, 10 ** rng.uniform(3, 30, (n, 1)), 1)


def uneven_columns(rng, n, d):
    return noise(rng, n, d) * 10 ** rng.uniform(-8, 8, d)


def twins(rng, n, d):
    originals = noise(rng, n // 8 + 1, d)[rng.integers(n // 8 + 1, size=n)]
    return originals * (1 + noise(rng, n, d) * 10 ** rng.uniform(-16, -6, (n, 1)))


def lattice(rng, n, d):
    return rng.integers(0, 4, (n, d)) * 0.1


def one_hot(rng, n, d):
    return np.eye(d)[rng.integers(d, size=n)] * rng.choice([-1, 0, 1], (n, 1))


def repeated(rng, n, d):
    return rng.integers(0, 3, (20, d)).astype(float)[rng.integers(20, size=n)]


def flat(rng, n, d):
    return noise(rng, n, 4) @ noise(rng, 4, d) + 1e-3 * noise(rng, n, d)


def line(rng, n, d):
    return np.sort(rng.random((n, 1)), axis=0) * np.ones(d)


def every_scale(rng, n, d):
    return noise(rng, n, d) * 10 ** rng.uniform(-320, 305, (n, 1))


KINDS = [noise, clusters, offset, islands, outliers, uneven_columns, twins, lattice, one_hot, repeated, flat, line]


def draw(kind, n, d, queries=24, dtype=np.float64, seed=0):
    """Rows, and queries of the same kind, of which every fourth is one of the rows."""
    rng = np.random.default_rng(seed)
    rows = kind(rng, n + queries, d).astype(dtype)
    mine = rng.permutation(n + queries) < n
    X, Q = rows[mine], rows[~mine]
    Q[::4] = X[rng.integers(n, size=len(Q[::4]))]
    return X, Q


def forced(X, path, dtype=np.float32, **options):
    """An index on the path "tree", "panels", "cells" or "axes", with points of `dtype`, whatever it would cost."""

    def build(_, metric, rows, peak, k, n_jobs, borrows):
        space = Space(metric, sample_of(rows, 15), peak, dtype)
        if path == "tree":
            return "tree", TreeEngine(space, rows, n_jobs)
        if path == "axes":
            square = np.linalg.qr(noise(np.random.default_rng(0), space.width, space.width))[0]
            return "partial", ProjectedEngine(space, square[: -(-space.width // 2)], rows, min(9, len(rows)), n_jobs)
        return "partial", ScanEngine(space, rows, 1 if path == "panels" else min(9, len(rows)), True, n_jobs)

    with mock.patch.object(planner, "build", build):
        return Index(X, **options)
