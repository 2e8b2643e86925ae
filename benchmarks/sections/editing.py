"""Editing: what each method keeps and costs, its speed beside imbalanced-learn, and its growth with the rows."""

from collections.abc import Iterator
from functools import partial
from statistics import mean

import numpy as np

import vicinal
from benchmarks.datasets import MissingDataError, labelled
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_in_turn, best_of
from vicinal.editing import METHODS

REAL = ("letter", "pendigits", "optdigits", "usps", "mnist")
PEER_ROWS = 3000
GROWTH_ROWS = 20_000


def methods(only: str) -> None:
    table = Table("Share of rows kept, test accuracy of 1-NN on them, and time.")
    for name, data in _load_each((*REAL, "shuttle", "magic", "ripley_synth"), only, table):
        skipped = () if name == "ripley_synth" else ("voronoi", "gabriel") if name == "mnist" else ("voronoi",)
        chosen = [method for method in METHODS if method not in skipped]
        vicinal.compare_editing(*(part[::3][:4000] for part in data), chosen, keep=())  # compiles
        results = {result.method: result for result in vicinal.compare_editing(*data, chosen, keep=())}
        cells = {key: f"{r.share:.1%}, {r.accuracy:.2%}, {duration(r.seconds)}" for key, r in results.items()}
        full = f"{results['all rows'].accuracy:.2%}"
        table.add({"data": name, "all rows": full} | {method: cells.get(method, "") for method in METHODS})
    table.close()


def prototypes(only: str) -> None:
    table = Table("`PrototypeClassifier`: test accuracy, points gained on 1-NN with all rows, and time to fit.")
    gains: dict[str, list[float]] = {"2%": [], "1%": []}
    for name, data in _load_each(REAL, only, table):
        vicinal.PrototypeClassifier(n_steps=8).fit(data[0][:8000], data[1][:8000])  # compiles
        full, *learnt = vicinal.compare_editing(*data, methods=(), keep=(0.02, 0.01))
        row = {"data": name, "all rows": f"{full.accuracy:.2%}"}
        for share, result in zip(gains, learnt, strict=True):
            gains[share].append(100 * (result.accuracy - full.accuracy))
            row[share] = f"{result.accuracy:.2%} ({gains[share][-1]:+.2f}), {duration(result.seconds)}"
        table.add(row)
    table.remarks += [f"Mean gain at {share}: **{mean(each):+.2f}** points." for share, each in gains.items() if each]
    table.close()


def resampling(only: str) -> None:
    from imblearn.under_sampling import CondensedNearestNeighbour, EditedNearestNeighbours

    table = Table(f"Beside imbalanced-learn, with its faster `n_jobs`. Condensing takes the first {PEER_ROWS:,} rows.")
    condense = partial(CondensedNearestNeighbour, random_state=0)
    edit = partial(EditedNearestNeighbours, sampling_strategy="all", kind_sel="mode")
    # Condensing asks for one row at a time, which threads only slow.
    for method, peer, jobs, size in (("hart", condense, (1,), PEER_ROWS), ("wilson", edit, (1, -1), None)):
        speed_ups = {}
        for name, (X, y, _, _) in _load_each((*REAL[:4], "shuttle", "magic", "waveform", "spambase"), only, table):
            X, y = X[:size].astype(np.float64), np.unique(y[:size], return_inverse=True)[1]
            [(own, _)] = best_in_turn(partial(vicinal.select_prototypes, X, y, method))
            theirs = min(best_of(peer(n_jobs=n_jobs).fit_resample, X, y)[0] for n_jobs in jobs)
            speed_ups[name] = theirs / own
            row = {"method": method, "data": name, "rows": f"{len(X):,}", "imbalanced-learn": duration(theirs)}
            table.add(row | {"Vicinal": duration(own), "speed-up": times(speed_ups[name])})
        table.summarise(f"Speed-up of {method}", speed_ups)
    table.close()


def growth(only: str) -> None:
    table = Table(f"Time for {10 * GROWTH_ROWS:,} rows of two normal classes, and its ratio to that for a tenth.")
    for width, gap, name in ((2, 2, "2-D, overlapping"), (2, 12, "2-D, apart"), (3, 2, "3-D, overlapping")):
        if only in name:
            rng, row = np.random.default_rng(0), {"data": name}
            y = rng.integers(2, size=10 * GROWTH_ROWS)
            X = rng.standard_normal((len(y), width)) + np.outer(y, np.eye(width)[0] * gap)
            for method in METHODS:
                [(few, _)] = best_in_turn(partial(vicinal.select_prototypes, X[:GROWTH_ROWS], y[:GROWTH_ROWS], method))
                many = best_of(vicinal.select_prototypes, X, y, method)[0]
                row[method] = f"{duration(many)}, {times(many / few)}"
            table.add(row)
    table.close()


def _load_each(names: tuple[str, ...], only: str, table: Table) -> Iterator[tuple[str, list[np.ndarray]]]:
    for name in (name for name in names if only in name):
        try:
            yield name, labelled(name)
        except MissingDataError as error:
            table.remarks.append(f"Skipped {name}: {error}.")
