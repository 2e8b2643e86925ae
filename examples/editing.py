"""Draw what editing keeps, and what it costs. Usage: python examples/editing.py [folder for the pictures]"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import train_test_split

from vicinal import compare_editing, plot, select_prototypes

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

X, y = make_moons(300, noise=0.22, random_state=0)
figure = Figure((10, 6.2), layout="constrained")
first, *others = figure.subplots(2, 2).flat
plot.cells(X, y, ax=first)
for ax, method in zip(others, ("voronoi", "fcnn", "drop3"), strict=True):
    plot.cells(X, y, select_prototypes(X, y, method), ax=ax)
    ax.set_title(f"{method}: {ax.get_title()}")
figure.savefig(folder / "cells.png", dpi=80)

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), test_size=0.4, random_state=0)
figure = Figure((6.4, 4), layout="constrained")
plot.tradeoff(compare_editing(X, y, X_test, y_test, keep=(0.01, 0.02, 0.05, 0.1)), ax=figure.subplots())
figure.savefig(folder / "tradeoff.png", dpi=90)
print(f"Wrote cells.png and tradeoff.png to {folder.resolve()}")
