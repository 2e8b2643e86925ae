"""From a table to answers. The commands are these steps and little else.

labels       the target column as classes
groups       the column that marks groups of rows, such as one patient's visits
split        which rows are held out together, and which come later
classifier   `TableClassifier`: the reading of columns and the classifier, as one model
predictions  a model's answers for a table, and what deserves a remark
unlabelled   densities and neighbours of a table's rows
array_neighbors   neighbours in an npy file that is too large to read
findings     `study_table`: all that the report shows
held_out     the confusion matrix and the learning curve
views        the columns in which the classes show best
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Predictor", "Study", "TableClassifier", "TableNeighbors", "study_table", "table_density"]

# Predicting should not wait for the imports of a whole study, nor a search for scikit-learn.
_MODULE_OF = {
    "Predictor": "predictions",
    "Study": "findings",
    "TableClassifier": "classifier",
    "study_table": "findings",
    "table_density": "unlabelled",
    "TableNeighbors": "unlabelled",
}

if TYPE_CHECKING:
    from vicinal.study.classifier import TableClassifier
    from vicinal.study.findings import Study, study_table
    from vicinal.study.predictions import Predictor
    from vicinal.study.unlabelled import TableNeighbors, table_density
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
