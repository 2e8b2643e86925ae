"""What every estimator of the package shares: a fit that is all or nothing, and its state in a model file."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.exceptions import NotFittedError

from vicinal._data.validation import Columns
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.search.gpu.devices import CPU

State = dict[str, Any]
Fit = TypeVar("Fit", bound=Callable[..., Any])


def atomic(fit: Fit) -> Fit:
    """Make a method fit a draft, which takes the estimator's place in one step and only on success.

    After an error or Ctrl-C the old model is whole, provided that the method replaces attributes and edits none.
    """

    @functools.wraps(fit)
    def method(self: "Estimator", *arguments: Any, **options: Any) -> Any:
        draft = self._snapshot()
        fit(draft, *arguments, **options)
        draft._note_parameters()
        self.__dict__ = draft.__dict__
        return self

    return cast(Fit, method)


class Estimator(BaseEstimator):
    """A subclass marks `fit` as `atomic`, and says what a model file holds of it.

    The keys of a state are the file format: they may be added to, but never renamed or given another meaning. A state
    holds data and choices. Whatever is laid out for the kernels is built again, with nothing left to choose.
    """

    _saved_attributes: ClassVar[tuple[str, ...]] = ()
    # The parameters that `_restore` needs as they were in the fit, whatever they have been set to since.
    _fixed_by_fit: ClassVar[tuple[str, ...]] = ()
    _fitted_with: State

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return list(_parameter_names(cast(Any, cls)))

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted_with" in self.__dict__

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _snapshot(self) -> Self:
        """A shallow copy, whose attributes belong together whatever other threads do to the estimator."""
        model = object.__new__(type(self))
        model.__dict__ = self.__dict__.copy()
        return model

    def _note_parameters(self) -> None:
        """Copies, since a list or an array can also be edited in place."""
        self._fitted_with = {name: copy.deepcopy(getattr(self, name)) for name in self._fixed_by_fit}

    def _saved_data(self) -> State:
        """What `_restore` needs besides the `_saved_attributes`."""
        return {}

    def _restore(self, state: State) -> None:
        """Build the rest, once the saved attributes are set. Those and the parameters are set again afterwards."""

    def _check_parameters(self) -> None:
        """Refuse bad values of the parameters that can change without a new fit."""
        check_n_jobs(getattr(self, "n_jobs", None))

    @property
    def _format_version(self) -> int:
        """The earliest version of the file format whose readers would understand the state."""
        return 2 if self._changed_since_fit() else 1

    def _changed_since_fit(self) -> State:
        fitted_with = getattr(self, "_fitted_with", {})
        return {name: old for name, old in fitted_with.items() if joblib.hash(old) != joblib.hash(getattr(self, name))}

    def _to_state(self) -> State:
        state = {"parameters": self.get_params(deep=False)}
        if (device := state["parameters"].pop("device", CPU)) != CPU:  # Readers of version 1 know no such parameter.
            state["device"] = device
        if self.__sklearn_is_fitted__():
            self._check_parameters()
            state |= self._saved_among(self.__dict__) | self._saved_data()
            state |= self.__dict__.get("_columns", Columns()).state()
            if changed := self._changed_since_fit():
                state["fitted_with"] = state.get("fitted_with", {}) | changed
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        if "device" in state and "device" in cls._get_param_names():
            state = state | {"parameters": state["parameters"] | {"device": state["device"]}}
        model, kept = cls(**state["parameters"]), cls._saved_among(state)
        if kept:
            model.__dict__.update(state.get("fitted_with", {}), **kept)
            model._note_parameters()
            model._restore(state)
            model.__dict__.update(state["parameters"], **kept)
            if "large_integers" in state:
                model.__dict__["_columns"] = Columns.from_state(state)
        return model

    @classmethod
    def _saved_among(cls, values: State) -> State:
        names = ("n_features_in_", "feature_names_in_", *cls._saved_attributes)
        return {name: values[name] for name in names if name in values}


@functools.lru_cache(256)
def _parameter_names(kind: Any) -> list[str]:
    """scikit-learn reads the signature twice for each clone, which takes longer than a small fit."""
    return super(Estimator, kind)._get_param_names()


class CheckedScore:
    """scikit-learn's `score` would read what lies under a mask, and round large labels."""

    def score(self: Any, X: ArrayLike | None, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return a classifier's accuracy, or a regressor's R²."""
        y = inputs.check_targets(self, y, None, None if is_classifier(self) else np.float64)
        return super().score(X, y, inputs.readable(sample_weight, "sample_weight"))  # type: ignore[misc]


class Classifier(CheckedScore, ClassifierMixin, Estimator):
    """The base of the classifiers that scikit-learn has no class for."""
