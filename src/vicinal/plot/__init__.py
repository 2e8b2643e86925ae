"""Pictures. Each function takes a Matplotlib Axes, or makes one, and returns it."""

from vicinal.plot.bounds import bayes_evidence, error_bounds, error_curve, suspects

__all__ = ["bayes_evidence", "error_bounds", "error_curve", "suspects"]
