"""The real data sets that have classes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import MissingDataError, path_of

LABELLED = (
    *("ripley_synth", "waveform", "twonorm", "ringnorm", "spambase", "optdigits", "pendigits"),
    *("usps", "covertype_15k", "magic", "letter", "shuttle", "skin", "mnist"),
)


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate([self.X, self.X_test]), np.concatenate([self.y, self.y_test])


def load_splits(names: Iterable[str], only: str, remarks: list[str]) -> Iterator[tuple[str, Split]]:
    """The official split if there is one; else 30% of the rows held out at random."""
    for name in (name for name in names if only in name):
        try:
            with np.load(path_of(name)) as file:
                arrays = {key: value.astype(np.float64) if key[0] == "X" else value for key, value in file.items()}
        except MissingDataError as error:
            remarks.append(f"Skipped {name}: {error}.")
            continue
        if "X_train" in arrays:
            yield name, Split(*(arrays[key] for key in ("X_train", "y_train", "X_test", "y_test")))
        else:
            X, y = arrays["X"], arrays["y"]
            known, held = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 7 // 10])
            yield name, Split(X[known], y[known], X[held], y[held])
