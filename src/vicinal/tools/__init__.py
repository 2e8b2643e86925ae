"""scikit-learn's other tools that stand on neighbours, each a thin layer over `Index`.

trees            `KDTree` and `BallTree`
outlier_factor   `LocalOutlierFactor`
dbscan           `DBSCAN`
imputer          `KNNImputer`
"""

from vicinal.tools.dbscan import DBSCAN
from vicinal.tools.imputer import KNNImputer
from vicinal.tools.outlier_factor import LocalOutlierFactor
from vicinal.tools.trees import BallTree, KDTree

__all__ = ["DBSCAN", "BallTree", "KDTree", "KNNImputer", "LocalOutlierFactor"]
