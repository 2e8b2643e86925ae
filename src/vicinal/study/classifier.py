"""A classifier of tables: the reading of the columns and a nearest-neighbour rule, as one model."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import listed, quoted
from vicinal.classify import KNeighborsClassifier, inputs
from vicinal.classify.estimator import State
from vicinal.study.calibration import Calibration
from vicinal.study.model import TableModel
from vicinal.study.rules import PrototypeRule, Training, Trial, make_neighbors
from vicinal.study.target import Target, read_labels
from vicinal.tables import TableEncoder, TableError
from vicinal.tables.columns import category_cells, category_codes
from vicinal.tables.values import read_categories


class TableClassifier(ClassifierMixin, TableModel):
    """Classify the rows of a table that has categories, dates, missing values and columns of no use.

    Parameters
    ----------
    n_neighbors, weights, metric, scaling : optional
        One value of `KNeighborsClassifierCV`'s, which implies the plain rule. "haversine" takes degrees.
    keep : float or int, optional
        Keep only this share or number of learnt prototypes, as `PrototypeClassifier` does.
    rule : {"auto", "plain", "learned"}, default="auto"
        `KNeighborsClassifierCV` or `LearnedNeighborsClassifier`. By default held-out Brier scores decide.
    priors : "uniform", dict or array-like of shape (n_classes,), optional
        The class frequencies to expect. Classes that a dict leaves out share the rest of 1 as they do in training.
    costs : dict or array-like of shape (n_classes,), optional
        The cost of missing a row of each class, by default 1. `predict` gives the class of least expected cost.
    columns, ignore, categorical : collection of str
        As for `TableEncoder.learn`.
    id : str, optional
        A column that names the rows in predictions, explanations and lists of suspects.
    group : str, optional
        The column whose rows are held out together. By default one is looked for, and so are near-copies; "none"
        looks for neither.
    time : str, optional
        The column that orders the rows. `error_` is then that of predicting the last third from the rows before.
    repeats : {"auto", "copies", "independent"}, default="auto"
        As for `KNeighborsClassifierCV`.
    n_jobs : int, optional
    device : str, default="cpu"
        Where the plain rule searches, as for `KNeighborsClassifierCV`.

    Attributes
    ----------
    target_ : str
    classes_ : ndarray
        The labels as they were given. `class_names_` has them as text.
    rule_ : {"plain", "learned", "prototypes"}
    choice_ : dict
        The `n_neighbors`, `weights`, `metric` and `scaling` in use. In a learned space hundreds of rows vote, and
        `n_neighbors` of them explain an answer.
    error_, baseline_error_ : float
        The error to expect on new rows, and that of always answering the commonest class; both under any priors.
    confusion_ : ndarray of shape (n_classes, n_classes)
        Counts of the held-out answers, with a row for each true class.
    hopeful_error_ : float or None
        The error of rows that are left out one at a time, if `error_` holds out more than that and is higher.
    later_error_ : float or None
        The error of predicting the last third of the rows from those before: by `time_`, or in the table's order if
        that is clearly worse.
    group_, time_, id_ : str or None
        The columns that were given or found.
    giveaways_ : dict of str to float
        The columns that all but give the target away, and the error of each alone.
    n_copies_ : int
        The rows that are copies or near-copies of an earlier one.
    n_rows_, n_stored_ : int
        The training rows, and the rows or prototypes that the model holds.
    reach_ : float
        A query whose nearest stored row is farther than this is marked as unsupported.
    remarks_ : list of str
        What was inferred, set aside and left out.
    encoder_ : TableEncoder
    map_ : vicinal.scaling.LinearMap
        From the encoder's points to those that `estimator_` takes.
    estimator_ : KNeighborsClassifier, LearnedNeighborsClassifier or PrototypeClassifier
        It gives the votes before calibration, for positions in `classes_`.
    selection_ : KNeighborsClassifierCV
        The search for the plain rule. None with `keep`, and not in a model file.
    """

    _saved_attributes = (*TableModel._saved_attributes, "classes_", "class_names_", "priors_", "costs_", "confusion_")
    priors_: Array | None = None
    costs_: Array | None = None
    confusion_: Array | None = None

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        weights: str | None = None,
        metric: str | None = None,
        scaling: str | None = None,
        keep: float | None = None,
        rule: str = "auto",
        priors: inputs.Priors = None,
        costs: Any = None,
        columns: Collection[str] = (),
        ignore: Collection[str] = (),
        categorical: Collection[str] = (),
        id: str | int | None = None,
        group: str | int | None = None,
        time: str | int | None = None,
        repeats: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(n_neighbors, weights=weights, metric=metric, scaling=scaling, rule=rule, n_jobs=n_jobs)
        self.keep, self.priors, self.costs, self.device = keep, priors, costs, device
        self.columns, self.ignore, self.categorical = columns, ignore, categorical
        self.id, self.group, self.time, self.repeats = id, group, time, repeats

    def predict(self, data: Any) -> Array:
        """Return the class of each row. `Predictor` also marks and explains."""
        winners = self._decide(self.predict_proba(data))
        return self.classes_[winners]

    def predict_proba(self, data: Any) -> Array:
        """Return each class's calibrated probability, which is never 0, with shape (n_rows, n_classes)."""
        return self.vote(self._points(data))

    def score(self, data: Any, target: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label. `target` is as for `fit`, or else the same column."""
        winners = self._decide(self.predict_proba(data))
        table, name, *_ = Target.of(data, self.target_ if target is None else target)
        cells = category_cells(table, name, self.class_names_)
        if not cells.count():
            raise TableError(f"No row has a value of {quoted(name)} to be scored by.")
        weights = cells.is_not_null().to_numpy() * np.asarray(1 if sample_weight is None else sample_weight)
        return float(np.average(category_codes(cells, self.class_names_) == winners, weights=weights))

    def vote(self, points: Array) -> Array:
        """`predict_proba` for the encoder's points."""
        return self._with_priors(super().vote(points))

    def make_rule(self, n_neighbors: int, n_coordinates: int) -> KNeighborsClassifier:
        """The best plain rule, not yet fitted, with another k."""
        choice = self.choice_ | ({"weights": "distance"} if self.rule_ == "learned" else {})
        return make_neighbors(
            choice | {"n_neighbors": n_neighbors}, n_coordinates, len(self.classes_), self.n_jobs, self.device
        )

    def figures(self) -> dict[str, Any]:
        """The choice and its error, as plain values."""
        arrays = {"priors": self.priors_, "costs": self.costs_, "confusion": self.confusion_}
        plain = {name: None if each is None else each.tolist() for name, each in arrays.items()}
        return {"target": self.target_, "classes": self.class_names_, **super().figures(), **plain}

    def _read_target(self, target: Target) -> tuple[Array, Array, list[str]]:
        is_nominal = target.is_separate and target.given is not None and target.given.dtype.kind in "iu"
        labels = read_labels(target, is_nominal=is_nominal or target.name in target.table.columns(self.categorical))
        self.class_names_, self.classes_ = labels.names, labels.classes
        counts = np.bincount(labels.codes[labels.codes >= 0])
        self._frequencies = counts / counts.sum()
        self.priors_ = None if self.priors is None else self._read_priors()
        self.costs_ = None if self.costs is None else np.nan_to_num(self._by_class(self.costs, "costs"), nan=1.0)
        return labels.codes, labels.codes >= 0, labels.remarks

    def _read_priors(self) -> Array:
        priors = np.ones(len(self.classes_)) if str(self.priors) == "uniform" else self._by_class(self.priors, "priors")
        if (is_open := np.isnan(priors)).any():
            if np.nansum(priors) >= 1:
                raise ValueError("priors must name every class, or add up to less than 1.")
            priors[is_open] = (1 - np.nansum(priors)) * self._frequencies[is_open] / self._frequencies[is_open].sum()
        return priors / priors.sum()

    def _by_class(self, given: Any, name: str) -> Array:
        """A positive number for each class, or NaN for those that a dict leaves out."""
        given = inputs.keyed_by_class(given, self.classes_)
        names, values = self.class_names_, list(given.values()) if isinstance(given, Mapping) else given
        if isinstance(given, str) or np.ndim(values) != 1 or not all(0 < each < np.inf for each in values):
            raise ValueError(f"{name} must hold a positive number for each class, not {given!r}.")
        if not isinstance(given, Mapping):
            if len(values) != len(names):
                raise ValueError(f"{name} needs a number for each of the classes {listed(names)}, in that order.")
            return np.array(values, float)
        places = category_codes(read_categories(pl.Series([str(key).strip() for key in given], dtype=pl.String)), names)
        if (places < 0).any():
            unknown = list(given)[places.argmin()]
            raise ValueError(f"{name} names {quoted(unknown)}, but the classes are {listed(names)}.")
        numbers = np.full(len(names), np.nan)
        numbers[places] = values
        return numbers

    def _with_priors(self, probabilities: Array) -> Array:
        if self.priors_ is None:
            return probabilities
        weighted = probabilities * (self.priors_ / self.calibration_.frequencies)
        return weighted / weighted.sum(axis=1, keepdims=True)

    def _decide(self, probabilities: Array) -> Array:
        return (probabilities if self.costs_ is None else probabilities * self.costs_).argmax(axis=1)

    def _names_plain_rule(self) -> bool:
        return self.keep is not None or super()._names_plain_rule()

    def _choose_plain(self, encoder: TableEncoder, training: Training, **options: Any) -> tuple[Trial, Any]:
        if self.keep is None:
            # Priors and costs move the borders, so the probabilities must be good everywhere.
            scoring = "accuracy" if self.priors is None and self.costs is None else "neg_log_loss"
            return super()._choose_plain(encoder, training, scoring=scoring)
        if (self.n_neighbors, self.weights, self.metric) != (None, None, None) or self.scaling == "learned":
            raise ValueError("--keep learns its own metric, so it takes no k, weights, metric or learned scaling.")
        scaling, groups = "none" if encoder.nominals else self.scaling, self.split_.groups
        rule = PrototypeRule.learn(training, groups, self.keep, scaling, self.n_jobs)
        return rule.on_a_quarter(training, groups), None

    def _one_at_a_time(self, fit: Any) -> Trial:
        if isinstance(self._rule, PrototypeRule):
            return self._rule.on_a_quarter(fit.training, np.arange(self.n_rows_))
        return super()._one_at_a_time(fit)

    def _trial_to_calibrate(self) -> Trial:
        """Not a forecast, whose error would then know the later rows' class frequencies."""
        return self.cross_validated_

    def _calibrate(self, trial: Trial) -> Calibration:
        return Calibration.fit(trial.votes, trial.labels, self._frequencies)

    def _losses(self, answers: Array, labels: Array) -> Array:
        return (answers**2).sum(axis=1) - 2 * answers[np.arange(len(labels)), labels] + 1

    def _mistakes(self, answers: Array, labels: Array) -> Array:
        return (answers.argmax(axis=1) != labels) * 1.0

    def _error(self, answers: Array, labels: Array, optimism: float = 0.0) -> float:
        is_wrong = self._decide(self._with_priors(answers)) != labels
        return min(float(np.average(is_wrong, weights=self._row_weights(labels))) + optimism, 1.0)

    def _row_weights(self, labels: Array) -> Array | None:
        return None if self.priors_ is None else self.priors_[labels] / np.bincount(labels)[labels]

    def _describe_answers(self, answers: Array, labels: Array, known: Array) -> None:
        commonest, count = (np.bincount(known) if self.priors_ is None else self.priors_).argmax(), len(self.classes_)
        scored = labels if self.is_forecast_ else known
        self.baseline_error_ = float(np.average(scored != commonest, weights=self._row_weights(scored)))
        cells = labels * count + self._decide(self._with_priors(answers))
        self.confusion_ = np.bincount(cells, minlength=count**2).reshape(count, count)

    def _saved_data(self) -> State:
        return super()._saved_data() if self.training_ else {"prototypes": self.estimator_}

    def _restore(self, state: State) -> None:
        self.class_names_ = state.get("class_names_") or self.classes_.tolist()
        if "prototypes" not in state:
            return super()._restore(state)
        self.training_ = None
        self._rule = PrototypeRule(self.map_, state["prototypes"], self.choice_, len(self.classes_), self.n_jobs)
