"""Real and generated data. Each source returns (rows, queries), the same on every call."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

Arrays = tuple[np.ndarray, np.ndarray]


class MissingDataError(Exception):
    """A real data set is not on this machine."""


def path_of(name: str, suffix: str = ".npz") -> Path:
    folder = Path(os.environ.get("VICINAL_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    path = folder / f"{name}{suffix}"
    if not path.exists():
        raise MissingDataError(f"{path.name} not found; set VICINAL_DATA to its folder")
    return path


def downloaded(model: str, file: str) -> str:
    """The path of a file of a model on Hugging Face."""
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(model, file)
    except OSError as error:
        raise MissingDataError(f"{model} could not be downloaded") from error


def cached(source: Callable[..., Arrays]) -> Callable[..., Arrays]:
    """For sources that take minutes: the arrays are kept in the user's cache folder."""

    @functools.wraps(source)
    def load(*sizes: int) -> Arrays:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vicinal-benchmarks"
        path = folder / f"{'-'.join(map(str, [source.__name__, *sizes]))}.npz"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(draft := path.with_suffix(".draft.npz"), *source(*sizes))
            draft.replace(path)
        with np.load(path) as file:
            return file["arr_0"], file["arr_1"]

    return load


def real(name: str, queries: int | None = None) -> Arrays:
    """The official split if there is one; else `queries` rows held out at random; else every row as a query too."""
    with np.load(path_of(name)) as file:
        if "X_train" in file:
            return file["X_train"], file["X_test"][:queries]
        X = file["X"]
    return (X, X) if queries is None else _hold_out(_generator().permutation(X), queries)


def labelled(name: str) -> list[np.ndarray]:
    """X_train, y_train, X_test, y_test: the official split, or else a quarter held out at random."""
    with np.load(path_of(name)) as file:
        if "X_train" in file:
            return [file[key] for key in ("X_train", "y_train", "X_test", "y_test")]
        X, y = file["X"], file["y"]
    return [part[rows] for rows in _hold_out(_generator().permutation(len(y)), len(y) // 4) for part in (X, y)]


def noise(n: int, d: int, queries: int) -> Arrays:
    """Standard normal rows: no structure for an index to find."""
    return _hold_out(_generator().standard_normal((n + queries, d)), queries)


def uniform(n: int, d: int, queries: int) -> Arrays:
    return _hold_out(_generator().random((n + queries, d)), queries)


def clusters(n: int, d: int, queries: int, *, near: int | None = None) -> Arrays:
    """Fifty overlapping normal clusters; with `near`, close to a random subspace of that many dimensions."""
    rng = _generator()
    centres = 3 * rng.standard_normal((50, near or d))
    X = centres[rng.integers(len(centres), size=n + queries)] + rng.standard_normal((n + queries, near or d))
    if near:
        X = X @ rng.standard_normal((near, d)) / np.sqrt(d)
        X += 0.01 * rng.standard_normal(X.shape, dtype=np.float32)
    return _hold_out(X, queries)


def places(n: int, queries: int) -> Arrays:
    """Latitudes and longitudes in radians, gathered around towns."""
    rng = _generator()
    towns = np.column_stack([np.arcsin(rng.uniform(-0.9, 0.9, 500)), rng.uniform(-3, 3, 500)])
    return _hold_out(rng.choice(towns, n + queries) + 0.02 * rng.standard_normal((n + queries, 2)), queries)


def codes(n: int, d: int, queries: int, *, symbols: int) -> Arrays:
    """Words of d symbols: copies of a hundred ancestors with a third of the places redrawn."""
    rng = _generator()
    X = rng.choice(rng.integers(symbols, size=(100, d)), n + queries)
    return _hold_out(np.where(rng.random(X.shape) < 1 / 3, rng.integers(symbols, size=X.shape), X), queries)


def packed_bits(n: int, bits: int, queries: int) -> Arrays:
    """Binary `codes`, eight to a byte."""
    X, Q = (np.packbits(rows, axis=1) for rows in codes(n, bits, queries, symbols=2))
    return X, Q


def _generator() -> np.random.Generator:
    return np.random.default_rng(0)


def _hold_out(X: np.ndarray, queries: int) -> Arrays:
    return X[:-queries], X[-queries:]
