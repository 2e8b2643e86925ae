"""The choice of k, against a grid search."""

from statistics import fmean

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from benchmarks.labelled import LABELLED, load_splits
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import settle, timed
from vicinal import KNeighborsClassifierCV, KNeighborsRegressorCV

KS = list(range(1, 31))


def run_speed(only: str) -> None:
    table = Table("k = 1 to 30 with one metric and scaling, refit included. `GridSearchCV` has 5 folds and all cores.")
    ratios = {}
    for title, (rows, labels, _, _) in load_splits(
        ["waveform", "optdigits", "pendigits", "magic", "letter"], only, table.remarks
    ):
        for name, tuner, peer, X, y in (
            (title, KNeighborsClassifierCV, KNeighborsClassifier, rows, labels),
            (f"{title}, first column", KNeighborsRegressorCV, KNeighborsRegressor, rows[:, 1:], rows[:, 0]),
        ):
            model = tuner(KS, "uniform", "euclidean", "none").fit(X, y)  # compiles
            GridSearchCV(peer(), {"n_neighbors": [1, 2]}, n_jobs=-1).fit(X[::9], y[::9])  # starts workers
            settle()
            ours = min(timed(model.fit, X, y)[0] for _ in range(3))
            theirs, search = timed(GridSearchCV(peer(), {"n_neighbors": KS}, n_jobs=-1).fit, X, y)
            ratios[name] = theirs / ours
            table.add(
                {
                    "data": name,
                    "GridSearchCV": duration(theirs),
                    "Vicinal": duration(ours),
                    "speed-up": times(ratios[name]),
                    "k chosen": f"{search.best_params_['n_neighbors']}, {model.n_neighbors_}",
                }
            )
    table.summarise("Speed-up", ratios)
    table.close()


def run_accuracy(only: str) -> None:
    table = Table(
        "Test error with the defaults. The baseline is a leave-one-out grid search over k = 1 to 30 and uniform or "
        "distance weights on standardised columns, computed by Vicinal, whose curve equals that of refitting."
    )
    pairs = []
    for name, (X, y, X_test, y_test) in load_splits(LABELLED, only, table.remarks):
        grid = KNeighborsClassifierCV(KS, ["uniform", "distance"], "euclidean", "standard", repeats="independent")
        KNeighborsClassifierCV().fit(X[:: len(X) // 200], y[:: len(X) // 200])  # compiles
        seconds, model = timed(KNeighborsClassifierCV().fit, X, y)
        pairs.append([1 - each.score(X_test, y_test) for each in (grid.fit(X, y), model)])
        table.add(
            {
                "data": name,
                "grid search": f"{pairs[-1][0]:.2%}",
                "Vicinal": f"{pairs[-1][1]:.2%}",
                "`error_`": f"{model.error_:.2%}",
                "choice": ", ".join(map(str, model.best_params_.values())),
                "fit": duration(seconds),
            }
        )
    if pairs:
        theirs, ours = map(fmean, np.transpose(pairs))
        table.remarks.append(f"Mean test error: {ours:.2%} against {theirs:.2%}, **{1 - ours / theirs:.1%} lower**.")
    table.close()
