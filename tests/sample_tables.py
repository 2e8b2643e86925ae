"""A small table of made-up birds, for tests of everything that starts from a file."""

import csv
import io

import numpy as np

NAMES = ["species", "island", "bill", "mass", "seen"]


def birds(n=90, seed=0):
    """Rows of text. Bill and mass part the species well, and the other columns not at all."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(n) % 3
    bills, masses = rng.normal(np.array([38, 49, 47])[kinds], 1.5), rng.normal(np.array([3700, 3700, 5100])[kinds], 150)
    return [
        [
            ["Adelie", "Chinstrap", "Gentoo"][kind],
            ["Dream", "North Point", "Biscoe"][rng.integers(3)],
            f"{bill:.1f}",
            f"{mass:.0f}",
            f"2024-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}",
        ]
        for kind, bill, mass in zip(kinds, bills, masses, strict=True)
    ]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def write(path, content):
    """Write bytes, text, or rows as CSV."""
    content = as_csv(content) if isinstance(content, list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def with_column(rows, at, change):
    return [[*row[:at], change(row[at]), *row[at + 1 :]] for row in rows]
