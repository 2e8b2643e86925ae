"""Smaller training sets.

select                `select_prototypes`, and the same as a pipeline step
voronoi, gabriel      keep the rows along the borders between classes
condensing            Hart's rule and FCNN: keep enough to classify the rest
wilson, drop3         drop noise, and then what no vote needs
prototypes, learning  `PrototypeClassifier`, whose prototypes need not be rows
tradeoff              accuracy against size, for each of these
training_set          labelled rows and their duplicates
"""

from vicinal.editing.prototypes import PrototypeClassifier
from vicinal.editing.select import METHODS, PrototypeSelector, select_prototypes
from vicinal.editing.tradeoff import Tradeoff, compare_editing

__all__ = ["METHODS", "PrototypeClassifier", "PrototypeSelector", "Tradeoff", "compare_editing", "select_prototypes"]
