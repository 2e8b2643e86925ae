"""The error that a table's model promises, against the error that it then makes on new rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

import vicinal
from benchmarks.datasets import MissingDataError, path_of
from benchmarks.markdown import Table
from vicinal._runtime.text import figure

TARGETS = {
    "titanic": "Survived",
    "credit": "Status",
    "churn": "churn",
    "email": "spam",
    "hpc": "class",
    "diamonds": "cut",
    "lending": "Class",
    "default": "default",
    "pbcseq": "status",
    "flchain": "death",
    "insteval": "dept",
    "ames": "Bldg_Type",
    "sacramento": "type",
    "seattle-weather": "weather",
    "airports": "state",
}
NUMBERS = {
    "ames": "Sale_Price",
    "sacramento": "price",
    "diamonds": "price",
    "credit": "Amount",
    "pbcseq": "albumin",
    "seattle-weather": "temp_max",
}
FAMILIES = {"pbcseq": "id"}
TIMES = {"email": "time", "seattle-weather": "date", "flchain": "sample.yr", "ames": "Year_Sold"}
_PERIODS = 8
# Intervals are meant to hold 90% ± 2.
_LEEWAY = 0.02


def run(only: str) -> None:
    table = Table(
        "A table model on two thirds of each table, and its error on the rest: the share of wrong classes, or the root "
        "mean squared error of a number, with the share of rows that the 90% intervals hold. Families are found "
        "unasked, and a time is given. Chance is two standard errors of the difference, over rows, families or periods."
    )
    misses = []
    for name, target in (*TARGETS.items(), *NUMBERS.items()):
        if only not in f"{name} {target}":
            continue
        try:
            frame = pl.read_csv(path_of(f"tables/{name}", ".csv"), infer_schema_length=None)
        except MissingDataError as error:
            table.remarks.append(f"Skipped {name}: {error}.")
            continue
        for split, is_new, units, options in _splits(name, frame, target):
            kind = vicinal.TableRegressor if NUMBERS.get(name) == target else vicinal.TableClassifier
            model = kind(**options).fit(frame.filter(~is_new), target)
            is_scored = is_new & frame[target].is_not_null().to_numpy()
            judge = _judge_numbers if kind is vicinal.TableRegressor else _judge_classes
            cells, agree = judge(model, frame.filter(is_scored), units[is_scored])
            misses += [f"{name} {target} {split}"] * (not agree)
            table.add({"table": name, "target": target, "split": split, "rule": model.rule_, **cells})
    table.remarks.append(f"Apart by more than chance: {', '.join(misses) or 'none'}.")
    table.close()


def _splits(
    name: str, frame: pl.DataFrame, target: str
) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict[str, str]]]:
    """Each split's name, its new rows, the units that vary independently, and what the user would say of it."""
    rng, rows = np.random.default_rng(0), np.arange(len(frame))
    by_class = np.lexsort([rng.random(len(frame)), frame[target].rank("dense").fill_null(0).to_numpy()])
    # Split at random, new rows belong to known families, which only the user can know.
    yield "at random", by_class.argsort() % 3 == 0, rows, {"group": "none"} if name in FAMILIES else {}
    if name in FAMILIES:
        families = frame[FAMILIES[name]].rank("dense").to_numpy() - 1
        yield "by family", rng.permutation(families.max() + 1)[families] % 3 == 0, families, {}
    if name in TIMES:
        times = frame[TIMES[name]].rank("min").to_numpy()
        periods = frame[TIMES[name]].rank("ordinal").to_numpy().astype(int) * 3 * _PERIODS // len(frame)
        yield "by time", times > np.quantile(times, 2 / 3), periods, {"time": TIMES[name]}


def _judge_classes(model: Any, new: pl.DataFrame, units: np.ndarray) -> tuple[dict[str, str], bool]:
    wrong, held = model.predict(new) != new[model.target_].to_numpy(), model.held_out_
    chance = _chance(model, model.calibration_.apply(held.votes).argmax(axis=1) != held.labels, wrong, units)
    cells = _cells(model, wrong.mean(), chance, "{:.1%}".format)
    return cells | {"held": ""}, abs(model.error_ - wrong.mean()) <= chance


def _judge_numbers(model: Any, new: pl.DataFrame, units: np.ndarray) -> tuple[dict[str, str], bool]:
    def misses(answers: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (answers[:, 0] - truths) ** 2, (truths < answers[:, 1]) | (truths > answers[:, 2])

    promised = misses(model.calibration_.apply(model.held_out_.votes), model.held_out_.labels)
    squares, outside = misses(model.vote(model.encoder_.transform(new)), new[model.target_].to_numpy())
    achieved = np.sqrt(squares.mean())
    chance = _chance(model, promised[0], squares, units) / (model.error_ + achieved)
    leeway = max(_chance(model, promised[1], outside, units), _LEEWAY)
    cells = _cells(model, achieved, chance, figure) | {"held": f"{1 - outside.mean():.1%} ± {100 * leeway:.1f}"}
    return cells, abs(model.error_ - achieved) <= chance and abs(outside.mean() - 0.1) <= leeway


def _chance(model: Any, promised: np.ndarray, achieved: np.ndarray, units: np.ndarray) -> float:
    """The promise is a mean over rows too, and a few wild ones may have fallen on either side."""
    rows, own_units = model.held_out_.rows, model.split_.families[model.held_out_.rows]
    if model.is_forecast_:
        own_units = model.split_.times[rows].argsort(kind="stable").argsort() * _PERIODS // len(rows)
    return 2 * float(np.hypot(_standard_error(promised, own_units), _standard_error(achieved, units)))


def _cells(model: Any, achieved: float, chance: float, text: Callable[[float], str]) -> dict[str, str]:
    errors = {"promised": model.error_, "achieved": achieved, "chance": chance, "hopeful": model.hopeful_error_}
    return {key: "" if error is None else text(error) for key, error in errors.items()}


def _standard_error(losses: np.ndarray, units: np.ndarray) -> float:
    """That of the mean over independent units, and no less than over independent rows; of mistakes, with one more."""
    over_units = (np.bincount(units, losses - losses.mean()) ** 2).sum()
    return np.sqrt(max(over_units, len(losses) * losses.var() + (losses.dtype == bool))) / len(losses)
