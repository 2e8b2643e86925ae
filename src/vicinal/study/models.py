"""The choice between the two models, by what the target holds."""

from typing import Any

from vicinal._runtime.text import quoted
from vicinal.study.classifier import TableClassifier
from vicinal.study.model import TableModel
from vicinal.study.regressor import TableRegressor
from vicinal.study.target import Target
from vicinal.tables import TableError

_FOR_CLASSES = ("keep", "priors", "costs")


def model_for(target: Target, *, numeric: bool = False, **parameters: Any) -> TableModel:
    """A model that is not yet fitted. A target of few numbers is taken for classes, unless `numeric`."""
    is_nominal = target.name in target.table.columns(parameters.get("categorical", ()))
    if numeric and is_nominal:
        raise TableError(f"The target {quoted(target.name)} cannot be both --numeric and --categorical.")
    if not numeric and (is_nominal or not target.is_number()):
        return TableClassifier(**parameters)
    if unfit := [name for name in _FOR_CLASSES if parameters.pop(name, None) is not None]:
        raise TableError(
            f"--{unfit[0]} is for classes, and the target {quoted(target.name)} is read as a number. If its values are "
            f"classes, give --categorical {quoted(target.name)}."
        )
    return TableRegressor(**parameters)
