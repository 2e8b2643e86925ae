"""Options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Data = Annotated[
    Path, Argument(metavar="DATA", help="A table: CSV or its kin, a workbook, Parquet, npy, npz, ARFF or LIBSVM.")
]
Target = Annotated[
    str,
    Option("--target", "-t", metavar="COL", help='The column to predict: its name, its position from 1, or "last".'),
]
CsvOutput = Annotated[Path | None, Option("--output", "-o", help="The CSV file to write, in place of standard output.")]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON, and nothing else, on standard output.")]
Columns = Annotated[list[str] | None, Option(metavar="COL,...", help="Use only these columns.")]
Id = Annotated[str | None, Option(metavar="COL", help="The column that names the rows in the output.")]
Device = Annotated[str, Option(metavar="cpu|cuda", help="Where to search. A card needs vicinal[gpu].")]
_PAIR = re.compile(r"(.+?)=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?:,|$)")


def reading(
    encoding: Annotated[str | None, Option(help="Such as utf-8, gbk or cp1252.")] = None,
    delimiter: Annotated[str | None, Option(metavar="CHAR", help='One character, "tab" or "space".')] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None,
    dates: Annotated[Literal["dmy", "mdy"] | None, Option(help="The order of dates such as 01/02/2024.")] = None,
    header: Annotated[
        int | None, Option(metavar="LINE", min=0, help="The line of the names; 0 if there is none.")
    ] = None,
    skip: Annotated[list[int] | None, Option(metavar="LINE", help="Pass over a line. May be repeated.")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="Another mark for a missing value. May be repeated.")
    ] = None,
    not_missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="A usual mark, such as NA, that is a value. May be repeated.")
    ] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook, or the part of a zip or npz file.")] = None,
) -> dict[str, Any]:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)
    dialect = {"encoding": encoding, "delimiter": delimiter, "decimal": decimal, "dates": dates}
    marks = {"missing": missing or (), "not_missing": not_missing or ()}
    return {**dialect, **marks, "header": header, "skip": skip or (), "sheet": sheet}


def picking(
    columns: Columns = None,
    ignore: Annotated[list[str] | None, Option(metavar="COL,...", help="Do not use these columns.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COL,...", help="Read these columns as categories.")
    ] = None,
) -> dict[str, Any]:
    return {"columns": columns or (), "ignore": ignore or (), "categorical": categorical or ()}


def aim(
    numeric: Annotated[
        bool, Option("--numeric", help="The target is a number, even if it has so few values as to look like classes.")
    ] = False,
    priors: Annotated[
        list[str] | None, Option(metavar="CLASS=P,...", help='The frequencies to expect of classes, or "uniform".')
    ] = None,
    costs: Annotated[
        list[str] | None, Option(metavar="CLASS=C,...", help="The cost of missing a row of a class. Others cost 1.")
    ] = None,
    id: Id = None,
) -> dict[str, Any]:
    expected = "uniform" if priors == ["uniform"] else _by_class(priors, "--priors")
    return {"numeric": numeric, "priors": expected, "costs": _by_class(costs, "--costs"), "id": id}


def _by_class(texts: list[str] | None, option: str) -> dict[str, float] | None:
    """A class's name may itself hold commas and equals signs, as "<=50K" does."""
    if not texts:
        return None
    text = ",".join(texts)
    pairs = list(_PAIR.finditer(text))
    if "".join(pair[0] for pair in pairs) != text or not pairs:
        raise ValueError(f"{option} takes CLASS=NUMBER, or several with commas between them, not {text!r}.")
    return {pair[1]: float(pair[2]) for pair in pairs}


def rule(
    rule: Annotated[
        Literal["auto", "plain", "learned"],
        Option(help="Plain neighbours or a learned space; by default the better. The next four imply plain."),
    ] = "auto",
    k: Annotated[int | None, Option("-k", "--k", min=1, help="The number of neighbours. Chosen if not given.")] = None,
    weights: Annotated[Literal["uniform", "distance", "samworth"] | None, Option(help="Chosen if not given.")] = None,
    metric: Annotated[str | None, Option(help="Such as euclidean, manhattan or cosine. Chosen if not given.")] = None,
    scaling: Annotated[
        Literal["none", "standard", "robust", "learned"] | None, Option(help="Chosen if not given.")
    ] = None,
) -> dict[str, Any]:
    return {"rule": rule, "n_neighbors": k, "weights": weights, "metric": metric, "scaling": scaling}


def splitting(
    group: Annotated[
        str | None,
        Option(metavar="COL", help='Hold out rows with the same value together. Looked for unless this is "none".'),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Measure the error of predicting later rows from earlier ones.")
    ] = None,
    repeats: Annotated[
        Literal["auto", "copies", "independent"], Option(help="Whether identical rows are copies of one record.")
    ] = "auto",
) -> dict[str, Any]:
    return {"group": group, "time": time, "repeats": repeats}


_GROUPS = {group.__name__: group for group in (aim, rule, splitting, picking, reading)}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Put a group's options in the place of each parameter that is named for it, and pass what the group returns."""
    own = inspect.signature(command).parameters
    groups = {name: inspect.signature(group).parameters for name, group in _GROUPS.items() if name in own}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        made = {name: _GROUPS[name](**{key: given.pop(key) for key in keys}) for name, keys in groups.items()}
        command(**given, **made)

    listed = [own[name] for name in own if name not in groups] + [
        each for keys in groups.values() for each in keys.values()
    ]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in listed])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in listed}
    return run
