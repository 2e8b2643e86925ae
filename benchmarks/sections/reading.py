"""Reading a file, beside pandas."""

import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import vicinal
from benchmarks import odd_tables
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_in_turn
from vicinal.tables import TableEncoder

INTRODUCTION = """\
`read_table` beside pandas, on the tables of benchmarks/odd_tables.py: the best of up to 5 runs in turn. pandas is told
the delimiter. Vicinal leaves the cells of a text as text; "to points" adds inferring their kinds and encoding."""

SIZES = (200, 20_000, 1_000_000)


def _integers(n_rows: int) -> pl.DataFrame:
    return pl.DataFrame(np.random.default_rng(0).integers(100, size=(n_rows, 16)))


def _save_with(method: str, **options: Any) -> Callable[[pl.DataFrame, Path], object]:
    return lambda frame, path: getattr(pd.DataFrame(frame.to_dict(as_series=False)), method)(
        path, index=False, **options
    )


# For each file's name: the table, its sizes, how it is written, and how pandas reads it.
FILES: dict[str, tuple[Any, ...]] = {
    "messy.csv": (odd_tables.messy, SIZES, pl.DataFrame.write_csv, pd.read_csv),
    "numbers.csv": (odd_tables.many_classes, SIZES, pl.DataFrame.write_csv, pd.read_csv),
    "integers.csv": (_integers, SIZES, pl.DataFrame.write_csv, pd.read_csv),
    "wide.csv": (odd_tables.wide, (200,), pl.DataFrame.write_csv, pd.read_csv),
    "quoted.csv": (odd_tables.messy, SIZES, partial(pl.DataFrame.write_csv, quote_style="non_numeric"), pd.read_csv),
    "spaces.txt": (odd_tables.many_classes, SIZES[:2], _save_with("to_string"), partial(pd.read_csv, sep=r"\s+")),
    "messy.csv.gz": (odd_tables.messy, SIZES, _save_with("to_csv"), pd.read_csv),
    "messy.parquet": (odd_tables.messy, SIZES, pl.DataFrame.write_parquet, pd.read_parquet),
    "messy.xlsx": (odd_tables.messy, SIZES[:2], _save_with("to_excel"), pd.read_excel),
}


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, sizes, save, read) in FILES.items():
            if read is pd.read_parquet and not find_spec("pyarrow"):
                table.remarks.append("pandas needs PyArrow to read Parquet.")
                continue
            for n_rows in (size for size in sizes if only in f"{name}-{size}-rows"):
                save(make(n_rows), path := Path(folder, name))
                readers = (partial(reader, path) for reader in (vicinal.read_table, read, _encode))
                own, peer, encoded = (seconds for seconds, _ in best_in_turn(*readers))
                figures = {"pandas": duration(peer), "Vicinal": duration(own), "speed-up": times(peer / own)}
                table.add({"file": name, "rows": f"{n_rows:,}", **figures, "to points": duration(encoded)})
    table.close()


def _encode(path: Path) -> object:
    table = vicinal.read_table(path)
    return TableEncoder.learn(table, target="last").transform(table)
