"""Run `vicinal report` on scikit-learn's copy of the breast cancer data of Wolberg, Street and Mangasarian."""

from pathlib import Path

import polars as pl
from sklearn.datasets import load_breast_cancer

from vicinal.cli import main

data, folder = load_breast_cancer(), Path("build")
folder.mkdir(exist_ok=True)
table = pl.DataFrame(data.data, data.feature_names.tolist(), orient="row")
table.with_columns(diagnosis=pl.Series(data.target_names[data.target])).write_csv(folder / "tumours.csv")

arguments = ["report", str(folder / "tumours.csv"), "--target", "diagnosis", "-o", str(folder / "report.html")]
print("\n$ vicinal", *arguments, flush=True)
main(arguments)
