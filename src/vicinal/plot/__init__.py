"""Pictures. Each function takes a Matplotlib Axes, or makes one, and returns it."""

from vicinal.plot.bounds import bayes_evidence, error_bounds, error_curve, suspects
from vicinal.plot.densities import decision_regions, density
from vicinal.plot.editing import cells, tradeoff
from vicinal.plot.study import (
    calibration,
    class_densities,
    class_regions,
    learning_curve,
    predicted_against_true,
    profile,
    target_map,
)

__all__ = [
    "bayes_evidence",
    "calibration",
    "cells",
    "class_densities",
    "class_regions",
    "decision_regions",
    "density",
    "error_bounds",
    "error_curve",
    "learning_curve",
    "predicted_against_true",
    "profile",
    "suspects",
    "target_map",
    "tradeoff",
]
