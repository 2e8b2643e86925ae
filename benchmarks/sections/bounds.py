"""The Bayes error, against what one leave-one-out search says and against ordinary models."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.datasets import Arrays, MissingDataError, path_of
from benchmarks.known_error import known_problems
from benchmarks.labelled import LABELLED, load_splits
from benchmarks.markdown import Table, duration
from benchmarks.sections.promises import TARGETS
from benchmarks.sentences import embedded_definitions
from benchmarks.timing import timed
from vicinal import KNeighborsClassifierCV, TableClassifier, bayes_error, theory

MOST_ROWS = 1500
SEEDS = range(100, 118)
PUBLISHED = {"ripley_synth": 0.089, "waveform": 0.14, "twonorm": 0.023, "ringnorm": 0.013, "mnist": None}


def _leave_one_out(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The error for k = 1 to 50, on given or standardised columns, whichever does better."""
    errors = KNeighborsClassifierCV(range(1, 51), "uniform", "euclidean", ["none", "standard"]).fit(X, y).curve_.errors
    return min(errors[:, 0], key=np.min)


def run_generated(only: str) -> None:
    table = Table("Generated problems, in points of error. The baseline is the least leave-one-out error of k ≤ 50.")
    results = defaultdict(list)
    for problem in (problem for problem in known_problems(SEEDS) if only in problem.bend):
        found, truth = bayes_error(problem.X, problem.y), problem.bayes_error
        baseline, holds = _leave_one_out(problem.X, problem.y).min(), found.lower <= truth <= found.upper
        results[problem.bend].append(
            [abs(baseline - truth), abs(found.estimate - truth), found.upper - found.lower, holds]
        )
    if len(results) > 1:
        results["all"] = [line for lines in results.values() for line in lines]
    for bend, lines in results.items():
        theirs, ours, width, coverage = 100 * np.mean(lines, axis=0)
        table.add(
            {
                "problems": f"{bend} ({len(lines)})",
                "baseline is off by": f"{theirs:.2f}",
                "`estimate` is off by": f"{ours:.2f}",
                "ratio": f"{ours / theirs:.2f}",
                "interval holds the truth": f"{coverage:.0f}%",
                "mean width": f"{width:.1f}",
            }
        )
    table.close()


def run_published(only: str) -> None:
    table = Table("Real data, training and test rows together.")
    for name, split in load_splits(PUBLISHED, only, table.remarks):
        X, y = split.whole()
        baselines = {"published": "", "best k": "", "1-NN inverted": ""}
        if PUBLISHED[name]:
            errors = _leave_one_out(X, y)
            inverted = theory.cover_hart_inverse(errors[0], len(np.unique(y)))
            baselines = dict(
                zip(baselines, map("{:.1%}".format, (PUBLISHED[name], errors.min(), inverted)), strict=True)
            )
        seconds, found = timed(bayes_error, X, y)
        table.add(
            {
                "data": name,
                **baselines,
                **{part: f"{getattr(found, part):.2%}" for part in ("lower", "estimate", "upper")},
                "time": duration(seconds),
            }
        )
    table.close()


def run_rivals(only: str) -> None:
    table = Table(
        f"At most {MOST_ROWS:,} random rows of each set, unless it is generated or embedded, and the same for all. The "
        "models are scikit-learn's defaults on standardised columns, with 5 folds. Above 64 columns, boosting has "
        "32 bins, to save time."
    )
    rivals = {
        "logistic": LogisticRegression(),
        "boosting": HistGradientBoostingClassifier(random_state=0),
        "SVM": SVC(),
        "MLP": MLPClassifier(random_state=0),
    }
    beaten, folds = [], KFold(5, shuffle=True, random_state=0)
    for name, X, y in _labelled_sets(only, table.remarks):
        # Both sides take the rows as independent, so that they answer the same question.
        found = bayes_error(X, y, repeats="independent")
        rivals["boosting"].set_params(max_bins=255 if X.shape[1] <= 64 else 32)
        with warnings.catch_warnings(action="ignore"):
            errors = {
                rival: 1 - cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=folds).mean()
                for rival, model in rivals.items()
            }
        if found.lower > min(errors.values()):
            beaten.append(name)
        shares = {"lower": found.lower, "estimate": found.estimate, "upper": found.upper, **errors}
        table.add({"data": name, **{key: f"{share:.1%}" for key, share in shares.items()}})
    table.remarks.append(f"A model errs less than `lower` on: {', '.join(beaten) or 'none'}.")
    table.close()


def _labelled_sets(only: str, remarks: list[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    def some(n_rows: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(n_rows)[:MOST_ROWS]

    others = {"hyperplane": _hyperplane, "blank rating": _blank_rating, "sentences": embedded_definitions}
    for name in (name for name in (*others, *TARGETS) if only in name):
        try:
            if name in others:
                yield name, *others[name]()
            else:
                frame = pl.read_csv(path_of(f"tables/{name}", ".csv"), infer_schema_length=None)
                yield name, *_encoded(frame[some(len(frame))], TARGETS[name])
        except MissingDataError as error:
            remarks.append(f"Skipped {name}: {error}.")
    for name, split in load_splits(LABELLED, only, remarks):
        X, y = split.whole()
        yield name, X[some(len(y))], y[some(len(y))]


def _encoded(frame: pl.DataFrame, target: str) -> Arrays:
    training = TableClassifier(n_neighbors=1, scaling="none").fit(frame, target).training_
    return training.points, training.labels


def _hyperplane() -> Arrays:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 384)) / np.sqrt(np.arange(1, 385))
    return X, X @ rng.normal(size=384) > 0


def _blank_rating() -> Arrays:
    """Whether the rating is blank says more than its value."""
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.5
    rating = pl.Series(np.where(rng.random(3000) < np.where(y, 0.9, 0.05), np.nan, rng.normal(size=3000)))
    return _encoded(pl.DataFrame({"rating": rating.fill_nan(None), "other": rng.normal(size=3000), "y": y}), "y")
