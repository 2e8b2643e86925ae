"""The error that a table's model promises, against the error that it then makes on new rows."""

from collections.abc import Iterator

import numpy as np
import polars as pl

import vicinal
from benchmarks.datasets import MissingDataError, path_of
from benchmarks.markdown import Table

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
FAMILIES = {"pbcseq": "id"}
TIMES = {"email": "time", "seattle-weather": "date", "flchain": "sample.yr", "ames": "Year_Sold"}
_PERIODS = 8


def run(only: str) -> None:
    table = Table(
        "`TableClassifier` on two thirds of each table, and its error on the rest. Families are found unasked, and a "
        "time is given. Chance is two standard errors of the difference, over rows, families or periods."
    )
    misses = []
    for name, target in TARGETS.items():
        if only not in name:
            continue
        try:
            frame = pl.read_csv(path_of(f"tables/{name}", ".csv"), infer_schema_length=None)
        except MissingDataError as error:
            table.remarks.append(f"Skipped {name}: {error}.")
            continue
        for split, is_new, units, options in _splits(name, frame, target):
            model = vicinal.TableClassifier(**options).fit(frame.filter(~is_new), target)
            is_scored = is_new & frame[target].is_not_null().to_numpy()
            new = frame.filter(is_scored)
            wrong = model.predict(new).astype(str) != new[target].cast(pl.String).to_numpy()
            # The promise rests on twice as many rows as the test or, for a forecast, on two thirds as many.
            chance = 2 * _standard_error(wrong, units[is_scored]) * np.sqrt(2.5 if "time" in options else 1.5)
            if abs(model.error_ - wrong.mean()) > chance:
                misses.append(f"{name} {split}")
            shares = {"promised": model.error_, "achieved": wrong.mean(), "chance": chance}
            cells = {key: f"{share:.1%}" for key, share in shares.items()}
            hopeful = "" if model.hopeful_error_ is None else f"{model.hopeful_error_:.1%}"
            table.add({"table": name, "split": split, **cells, "hopeful": hopeful, "group": model.group_ or ""})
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


def _standard_error(wrong: np.ndarray, units: np.ndarray) -> float:
    """That of the mean over independent units, and no less than over independent rows with one more mistake."""
    over_units = np.sqrt((np.bincount(units, wrong - wrong.mean()) ** 2).sum())
    return max(over_units, np.sqrt((wrong.sum() + 1) * (1 - wrong.mean()))) / len(wrong)
