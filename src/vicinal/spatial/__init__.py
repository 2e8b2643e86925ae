"""SciPy's `KDTree` and `cKDTree` on an `Index`.

trees      their interface: shapes, padding and containers
searches   the searches behind it, in open space and in a periodic box
"""

from vicinal.spatial.trees import KDTree, cKDTree

__all__ = ["KDTree", "cKDTree"]
