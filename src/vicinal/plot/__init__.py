"""Pictures. Each function takes a Matplotlib Axes, or makes one, and returns it."""

from vicinal.plot.bounds import bayes_evidence, error_bounds, error_curve, suspects
from vicinal.plot.densities import decision_regions, density
from vicinal.plot.editing import cells, tradeoff

__all__ = [
    "bayes_evidence",
    "cells",
    "decision_regions",
    "density",
    "error_bounds",
    "error_curve",
    "suspects",
    "tradeoff",
]
