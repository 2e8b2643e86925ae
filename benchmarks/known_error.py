"""Generated problems whose Bayes error is known: mixtures of Gaussians, and copies bent by invertible maps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import multivariate_normal, ortho_group

_ROWS_FOR_TRUTH = 40_000  # The truth is a mean of exact posteriors, with a standard error near 0.1 points.


@dataclass(frozen=True)
class KnownProblem:
    name: str
    bend: str
    X: np.ndarray
    y: np.ndarray
    bayes_error: float


def _warp_columns(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    warps = [np.exp, np.sinh, np.tanh, lambda x: x**3 + x]
    return np.column_stack([warps[rng.integers(len(warps))](0.8 * column) for column in X.T])


def _shear(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add to each column a wave in the one before it, and then rotate, which mixes the noise columns in."""
    waves = np.sin(1.5 * X[:, :-1] + rng.uniform(0, 2 * np.pi, X.shape[1] - 1))
    return np.column_stack([X[:, 0], X[:, 1:] + waves]) @ ortho_group.rvs(X.shape[1], random_state=rng)


def _twist(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate, and stretch the new axes unevenly, twice over."""
    for stretch in (lambda x: np.sinh(0.8 * x), lambda x: x + 0.8 * np.tanh(2 * x)):
        X = stretch(X @ ortho_group.rvs(X.shape[1], random_state=rng))
    return X


BENDS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "warped columns": _warp_columns,
    "sheared": _shear,
    "twisted": _twist,
}


def known_problems(seeds: range) -> Iterator[KnownProblem]:
    """For each seed a mixture and one bent copy of it."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        width, n_classes = int(rng.choice([2, 3, 5, 8, 12, 20, 30])), int(rng.choice([2, 2, 3, 5, 10]))
        n_noise, n_rows = int(rng.choice([0, width // 2, width * 3 // 4])), int(rng.choice([1000, 2000, 4000]))
        n_noise = min(n_noise, width - 2)
        X, y, truth = _draw_mixture(rng, n_rows, width - n_noise, n_classes)
        X = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), rng.normal(size=(n_rows, n_noise))])
        X, bend = X[:, rng.permutation(width)], list(BENDS)[seed % len(BENDS)]
        name = f"{n_rows} × {width} ({n_noise} noise), {n_classes} classes"
        yield KnownProblem(name, "plain", X, y, truth)
        yield KnownProblem(name, bend, BENDS[bend](X, rng), y, truth)


def _draw_mixture(
    rng: np.random.Generator, n_rows: int, width: int, n_classes: int
) -> tuple[np.ndarray, np.ndarray, float]:
    owners = np.repeat(np.arange(n_classes), rng.integers(1, 4, n_classes))
    shares = rng.dirichlet(np.full(n_classes, 3))[owners] / np.bincount(owners)[owners]
    spread = rng.uniform(1.2, 2.6) * len(owners) ** (1 / width) / np.sqrt(width)
    means = spread * rng.normal(size=(len(owners), width))
    roots = np.eye(width) + rng.uniform(0, 0.5) * rng.normal(size=(len(owners), width, width)) / np.sqrt(width)
    sources = rng.choice(len(owners), _ROWS_FOR_TRUTH, p=shares)
    X, joint = rng.normal(size=(_ROWS_FOR_TRUTH, width)), np.zeros((n_classes, _ROWS_FOR_TRUTH))
    for source, (mean, root) in enumerate(zip(means, roots, strict=True)):
        X[sources == source] = mean + X[sources == source] @ root
    for owner, share, mean, root in zip(owners, shares, means, roots, strict=True):
        joint[owner] += share * multivariate_normal(mean, root.T @ root).pdf(X)
    return X[:n_rows], owners[sources[:n_rows]], float(1 - (joint.max(axis=0) / joint.sum(axis=0)).mean())
