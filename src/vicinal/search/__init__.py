"""Exact search: a screen rules rows out with a proven margin, and one float64 distance measures the rest."""

from vicinal._kernels.copies import Copies
from vicinal._kernels.ranking import Neighborhoods
from vicinal.search.index import Index

__all__ = ["Copies", "Index", "Neighborhoods"]
