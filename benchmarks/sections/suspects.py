"""Wrong labels, planted and found, against cleanlab."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.datasets import MissingDataError, path_of
from benchmarks.label_noise import NOISES, SHARE_OF_ALL, SHARE_OF_ONE, logistic_probabilities
from benchmarks.labelled import load_splits
from benchmarks.markdown import Table, duration, megabytes
from benchmarks.sections.promises import TARGETS
from benchmarks.sentences import embedded_definitions
from benchmarks.timing import timed
from vicinal import suspect_labels
from vicinal.tables import TableEncoder

SETS = ("optdigits", "pendigits", "letter", "twonorm", "waveform", "spambase", "magic", "covertype_15k")
TABLES = ("titanic", "credit", "default", "lending")
_ROWS = 3000
_SCORE_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)


def _cleanlab(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from cleanlab.filter import find_label_issues

    return np.flatnonzero(find_label_issues(labels, logistic_probabilities(X, labels), n_jobs=1))


def _samples(only: str, remarks: list[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, split in load_splits(SETS, only, remarks):
        X, y = split.whole()
        rows = np.random.default_rng(7).permutation(len(y))[:_ROWS]
        yield name, X[rows], np.unique(y[rows], return_inverse=True)[1]
    if only in "sentences":
        try:
            X, y = embedded_definitions(_ROWS)
            yield "sentences", X, np.unique(y, return_inverse=True)[1]
        except MissingDataError as error:
            remarks.append(f"Skipped sentences: {error}.")


def run(only: str) -> None:
    table = Table(
        f"{_ROWS:,} rows of each set. {SHARE_OF_ALL:.0%} of the labels are changed, or one way {SHARE_OF_ONE:.0%} of "
        "the first class's. Cells are the flagged rows' recall and F1, and in brackets the F1 of cleanlab on "
        "out-of-fold logistic regression. With no noise they are the numbers of flags."
    )
    outcomes = []
    for name, X, truth in _samples(only, table.remarks):
        cells = dict.fromkeys(NOISES, "")
        # With two classes, the later kinds are uniform noise again.
        for kind in list(NOISES)[: None if truth.max() > 1 else 3]:
            labels = NOISES[kind](X, truth)
            found, theirs, is_wrong = suspect_labels(X, labels), _cleanlab(X, labels), labels != truth
            cells[kind] = f"{len(found.rows)} ({len(theirs)})"
            if is_wrong.any():
                ours, peers = (2 * is_wrong[rows].sum() / (len(rows) + is_wrong.sum()) for rows in (found.rows, theirs))
                cells[kind] = f"{is_wrong[found.rows].sum() / is_wrong.sum():.0%}, {ours:.3f} ({peers:.3f})"
                outcomes.append((found.scores, is_wrong))
        table.add({"data": name, **cells})
    if outcomes:
        scores, is_wrong = np.hstack(outcomes)
        bins = np.digitize(scores, _SCORE_EDGES)
        pairs = (f"{scores[bins == at].mean():.1%} and {is_wrong[bins == at].mean():.1%}" for at in np.unique(bins))
        table.remarks.append(f"In bins of the score, its mean and the share of wrong labels: {'; '.join(pairs)}.")
    table.close()


def run_clean(only: str) -> None:
    table = Table("Tables whose classes overlap, with their labels as they are.")
    for name in (name for name in TABLES if only in name):
        try:
            frame = pl.read_csv(path_of(f"tables/{name}", ".csv"), infer_schema_length=None)
        except MissingDataError as error:
            table.remarks.append(f"Skipped {name}: {error}.")
            continue
        X = TableEncoder.learn(frame, target=TARGETS[name]).scaled(frame, "standard").transform(frame)
        classes, labels = np.unique(frame[TARGETS[name]].to_numpy(), return_inverse=True)
        found = suspect_labels(X, labels)
        counts = {"rows": len(X), "flagged": len(found.rows), "cleanlab flags": len(_cleanlab(X, labels))}
        cells = {key: f"{count:,}" for key, count in counts.items()}
        table.add({"table": name, **cells, "unjudged": ", ".join(map(str, classes[found.unjudged]))})
    table.close()


def run_many_classes(only: str) -> None:
    table = Table("50,000 rows in 1,000 normal classes and 64 columns. Memory is the most that arrays held at once.")
    rng, truth = np.random.default_rng(0), np.arange(50_000) % 1000
    X = rng.normal(size=(1000, 64))[truth] + rng.normal(size=(50_000, 64))
    for kind in (kind for kind in ("uniform", "next class") if only in kind):
        labels = NOISES[kind](X, truth)
        tracemalloc.start()
        seconds, found = timed(suspect_labels, X, labels)
        peak, is_wrong = tracemalloc.get_traced_memory()[1], labels != truth
        tracemalloc.stop()
        shares = {"recall": is_wrong[found.rows].sum() / is_wrong.sum(), "precision": is_wrong[found.rows].mean()}
        cells = {key: f"{share:.1%}" for key, share in shares.items()}
        table.add({"noise": kind, **cells, "memory": megabytes(peak), "time": duration(seconds)})
    table.close()
