import os
import numpy as np
from vicinal.search.sampling import sample_of
from vicinal.search.scan import ScanEngine
from vicinal.search.space import Space
from vicinal.search.tree import TreeEngine

CELLS = None
AXES = None


def build(algorithm, metric, rows, peak, k, n_jobs):
    space = Space(metric, sample_of(rows, 31), peak, rows.dtype.type if metric.name == "hamming" else np.float32)
    if algorithm == "tree" or algorithm == "auto" and space.width < 10:
        return "tree", TreeEngine(space, rows, n_jobs)
    if algorithm == "brute":
        return "brute", ScanEngine(space, rows, 1, False, n_jobs)
    if AXES is not None:
        space = space.projected(AXES)
    return "partial", ScanEngine(space, rows, CELLS or int(len(rows) ** 0.5 / 2), True, n_jobs)
