"""The vote in a learned space, against gradient boosting and a linear model."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from benchmarks.datasets import MissingDataError, path_of
from benchmarks.labelled import load_splits
from benchmarks.markdown import Table, duration
from benchmarks.sections.promises import FAMILIES, TARGETS
from benchmarks.timing import timed
from vicinal import LearnedNeighborsClassifier, LearnedNeighborsRegressor, TableClassifier, TableRegressor
from vicinal.study.model import TableModel
from vicinal.tables import TableEncoder

# The tables that enter the means. The last two of the others played no part in the design.
MAIN = ("titanic", "credit", "churn", "email", "hpc", "diamonds", "lending", "default")
CLASSES = {name: TARGETS[name] for name in (*MAIN, "insteval", "pbcseq", "flchain", "seattle-weather")}
NUMBERS = {"ames": "Sale_Price", "sacramento": "price", "diamonds": "price"}
# Times, and a column that gives its table's target away.
DROPPED = ["time", "date", "chapter"]
MOST_ROWS = 24_000
BOOSTING = {"learning_rate": 0.05, "max_iter": 1000, "max_leaf_nodes": 15, "random_state": 0}
STOPPING = {"early_stopping": True, "n_iter_no_change": 20}


class Problem(NamedTuple):
    """Each is a pair, for training and for the test. Boosting reads the frames, with their categories and blanks."""

    points: list[Any]
    frames: list[Any]
    targets: list[np.ndarray]
    groups: np.ndarray | None = None
    tables: list[Any] | None = None  # As a user has them, if the frames are not.


def run_tables(only: str) -> None:
    run(only, TableClassifier, TableRegressor)


def run(only: str, classifier: type = LearnedNeighborsClassifier, regressor: type = LearnedNeighborsRegressor) -> None:
    X = np.random.default_rng(0).normal(size=(3000, 9))
    LearnedNeighborsClassifier(max_steps=25).fit(X, X[:, 0] > 0).predict(X)  # compiles
    classifier().fit(X[:300], X[:300, 0] > 0), regressor().fit(X[:300], X[:300, 0])
    _compare_classifiers(only, classifier)
    print()
    table = Table("R² on the test rows.")
    for name, problem in _tables(NUMBERS, only, table.remarks, are_classes=False):
        boosting = HistGradientBoostingRegressor(**BOOSTING, **STOPPING)
        models, times = _fit(problem, regressor(), boosting, RidgeCV(np.logspace(-2, 3, 11)))
        scores = {key: f"{model.score(Q, problem.targets[1]):.3f}" for key, (model, Q) in models.items()}
        table.add({"table": name, "rows": f"{len(problem.targets[0]):,}", **scores, **times})
    table.close()


def _compare_classifiers(only: str, classifier: type) -> None:
    table, main = Table("Error and log-loss on the test rows: a third of each table, by patient for pbcseq."), []
    problems = dict(_tables(CLASSES, only, table.remarks, are_classes=True))
    for name, (X, y, Q, z) in load_splits(["spambase", "letter"], only, table.remarks):
        problems[name] = Problem([(each - X.mean(axis=0)) / X.std(axis=0) for each in (X, Q)], [X, Q], [y, z])
    for name, problem in problems.items():
        boosting, (y, z) = HistGradientBoostingClassifier(**BOOSTING, **STOPPING), problem.targets
        models, times = _fit(problem, classifier(), boosting, LogisticRegression(max_iter=1000))
        classes, counts = np.unique(y, return_counts=True)
        answers = {key: model.predict_proba(Q) for key, (model, Q) in models.items()}
        answers["frequencies"] = np.tile(counts / len(y), (len(z), 1))
        scores = {
            key: (np.mean(classes[p.argmax(1)] != z), log_loss(z, p, labels=classes)) for key, p in answers.items()
        }
        cells = {key: f"{error:.1%}, {loss:.3f}" for key, (error, loss) in scores.items()}
        promised = f"{models['Vicinal'][0].error_:.1%}"
        table.add({"table": name, "rows": f"{len(y):,}", **cells, "`error_`": promised, **times})
        main += [list(scores.values())] * (name in MAIN)
    if len(main) == len(MAIN):
        ours, theirs = np.mean(main, axis=0)[:2]
        table.remarks.append(
            f"Mean of the first eight: error **{ours[0]:.2%}** against boosting's {theirs[0]:.2%}; log-loss "
            f"**{ours[1]:.3f}** against {theirs[1]:.3f}, a ratio of {ours[1] / theirs[1]:.3f}."
        )
    table.close()


def _fit(problem: Problem, ours: Any, boosting: Any, linear: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Each model with its test rows, and the times."""
    (X, Q), (frame, new), (y, _), groups, tables = problem
    arguments, queries = (X, y, groups), Q
    if isinstance(ours, TableModel):  # It finds the groups itself.
        known, queries = tables or (frame, new)
        arguments = known, y
    times = {"fit": timed(ours.fit, *arguments)[0], "predict": timed(ours.predict, queries)[0]}
    times["boosting's fit"] = timed(boosting.fit, frame, y)[0]
    models = {"Vicinal": (ours, queries), "boosting": (boosting, new), "linear": (linear.fit(X, y), Q)}
    rule = {"rule": ours.rule_} if isinstance(ours, TableModel) else {}
    return models, rule | {key: duration(seconds) for key, seconds in times.items()}


def _tables(targets: dict[str, str], only: str, remarks: list[str], are_classes: bool) -> Iterator[tuple[str, Problem]]:
    for name in (name for name in targets if only in name):
        try:
            frame = pd.read_csv(path_of(f"tables/{name}", ".csv")).drop(columns=DROPPED, errors="ignore")
        except MissingDataError as error:
            remarks.append(f"Skipped {name}: {error}.")
            continue
        frame = frame.sample(MOST_ROWS, random_state=0) if len(frame) > MOST_ROWS else frame
        y, groups = frame.pop(targets[name]).to_numpy(), None
        parts = train_test_split(
            np.arange(len(y)), test_size=1 / 3, random_state=0, stratify=y if are_classes else None
        )
        whole = frame.copy()
        if name in FAMILIES:
            families = frame.pop(FAMILIES[name]).to_numpy()
            parts = next(GroupShuffleSplit(1, test_size=1 / 3, random_state=0).split(frame, y, families))
            groups = families[parts[0]]
        encoder = TableEncoder.learn(frame.iloc[parts[0]]).scaled(frame.iloc[parts[0]], "standard")
        points = [encoder.transform(frame.iloc[part]) for part in parts]
        frame = frame.apply(
            lambda column: column if pd.api.types.is_numeric_dtype(column) else column.astype("category")
        )
        # Boosting takes at most 255 categories.
        is_readable = (frame.select_dtypes("category").nunique() <= 255).all()
        frames = [frame.iloc[part] for part in parts] if is_readable else points
        yield name, Problem(points, frames, [y[part] for part in parts], groups, [whole.iloc[part] for part in parts])


def run_growth(only: str) -> None:
    table = Table("Generated rows of 20 columns and 3 classes. Predictions are for 10,000 queries.")
    for n_rows in (size for size in (1_000, 10_000, 100_000, 400_000) if only in ("", str(size))):
        X, y = make_classification(n_rows + 10_000, 20, n_informative=8, n_classes=3, random_state=0)
        LearnedNeighborsClassifier(max_steps=25).fit(X[:9000], y[:9000]).predict(X[:999])  # compiles
        began = time.process_time()
        seconds, model = timed(LearnedNeighborsClassifier().fit, X[:n_rows], y[:n_rows])
        times = {"fit": seconds, "its CPU time": time.process_time() - began}
        times["predict"] = timed(model.predict, X[n_rows:])[0]
        table.add({"rows": f"{n_rows:,}", "steps": str(model.n_steps_)} | {k: duration(s) for k, s in times.items()})
    table.close()
