"""From a table to answers. The commands are these steps and little else.

model, classifier, regressor   `TableClassifier` and `TableRegressor`, over one base; `models` chooses between them
  target        the target column, as classes or as numbers
  roles         the part that each column plays; `places` reads latitudes and longitudes
  groups        the column that marks groups of rows, such as one patient's visits
  split         which rows are held out together, and which come later
  rules         plain neighbours, a learned space and prototypes, behind one interface
  calibration   from votes to probabilities and intervals
  giveaways     columns that all but give the target away
predictions     a model's answers for a table, and what deserves a remark
steps, findings `study_table` and its result: all that the report shows
  curve         the learning curve and the noise floor
  importance    which columns matter
  scores        how good the probabilities are
  profiles      how the target goes with one column
  views         the classes in two columns
unlabelled      densities and neighbours of a table's rows
outliers        the oddest rows, and the columns that make them so
array_neighbors neighbours in an npy file that is too large to read
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Predictor",
    "Study",
    "TableClassifier",
    "TableNeighbors",
    "TableRegressor",
    "study_table",
    "table_density",
    "table_outliers",
]

# Predicting should not wait for the imports of a whole study, nor a search for scikit-learn.
_MODULE_OF = {
    "Predictor": "predictions",
    "Study": "findings",
    "TableClassifier": "classifier",
    "TableRegressor": "regressor",
    "study_table": "steps",
    "table_density": "unlabelled",
    "table_outliers": "outliers",
    "TableNeighbors": "unlabelled",
}

if TYPE_CHECKING:
    from vicinal.study.classifier import TableClassifier
    from vicinal.study.findings import Study
    from vicinal.study.outliers import table_outliers
    from vicinal.study.predictions import Predictor
    from vicinal.study.regressor import TableRegressor
    from vicinal.study.steps import study_table
    from vicinal.study.unlabelled import TableNeighbors, table_density
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
