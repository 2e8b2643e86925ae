"""A classifier of tables: the reading of the columns and the nearest-neighbour rule, as one model."""

from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted
from vicinal.classify import KNeighborsClassifier
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.scaling import LinearMap
from vicinal.search import Index
from vicinal.selection import KNeighborsClassifierCV, SamworthWeights
from vicinal.selection.sample import deal_folds, number_records
from vicinal.study.labels import read_labels
from vicinal.tables import TableEncoder, TableError, as_table

FEWEST_ROWS = 4
# A query is far if its nearest row is this many times as distant as all but the loneliest training rows' are.
_FAR_FACTOR, _FAR_QUANTILE, _ROWS_FOR_REACH = 2.0, 0.995, 5_000


class Training(NamedTuple):
    """The labelled rows as the encoder gives them, their positions among the classes, and their lines."""

    points: Array
    labels: Array
    lines: Array


class TableClassifier(Estimator):
    """Classify the rows of a table that has categories, dates, missing values and columns of no use.

    Parameters
    ----------
    n_neighbors, weights, metric, scaling : optional
        One value of `KNeighborsClassifierCV`'s. By default each is chosen by leave-one-out error.
    keep : float or int, optional
        Keep only this share or number of learnt prototypes, as `PrototypeClassifier` does.
    columns, ignore, categorical : collection of str
        As for `TableEncoder.learn`.
    n_jobs : int, optional

    Attributes
    ----------
    target_ : str
    classes_ : ndarray of str
    choice_ : dict
        The `n_neighbors`, `weights`, `metric` and `scaling` in use.
    error_, baseline_error_ : float
        The error to expect on new rows, and that of always answering the commonest class.
    n_rows_, n_stored_ : int
        The training rows, and the rows or prototypes that the model holds.
    reach_ : float
        A query whose nearest stored row is farther than this is marked as unsupported.
    remarks_ : list of str
        What was inferred, set aside and left out.
    encoder_ : TableEncoder
    map_ : vicinal.scaling.LinearMap
        From the encoder's points to the space in which neighbours are found.
    estimator_ : KNeighborsClassifier or PrototypeClassifier
        It predicts positions in `classes_`.
    selection_ : KNeighborsClassifierCV
        The search that made the choice. Only without `keep`, and not in a model file.
    """

    estimator_: Any
    training_: Training | None
    _saved_attributes = (
        *("target_", "classes_", "choice_", "error_", "baseline_error_", "n_rows_", "reach_", "remarks_"),
        *("encoder_", "map_"),
    )

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        weights: str | None = None,
        metric: str | None = None,
        scaling: str | None = None,
        keep: float | None = None,
        columns: Collection[str] = (),
        ignore: Collection[str] = (),
        categorical: Collection[str] = (),
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scaling = scaling
        self.keep = keep
        self.columns = columns
        self.ignore = ignore
        self.categorical = categorical
        self.n_jobs = n_jobs

    @atomic
    def fit(self, data: Any, target: str | int) -> Self:
        """Learn from a `Table`, a Polars or pandas frame or a dict of columns. `target` names the column of classes."""
        self.__dict__.pop("selection_", None)
        table = as_table(data)
        self.target_ = table.column(target)
        labels = read_labels(table, self.target_, is_nominal=self.target_ in table.columns(self.categorical))
        table = table.where(labels.codes >= 0)
        if len(table) < FEWEST_ROWS:
            raise TableError(
                f"{table.name} has {counted(len(table), 'labelled row')}; at least {FEWEST_ROWS} are needed."
            )
        choices = {"columns": self.columns, "ignore": self.ignore, "categorical": self.categorical}
        encoder = TableEncoder.learn(table, target=self.target_, mark_blanks=self.metric != "haversine", **choices)
        self.classes_, self.remarks_ = np.array(labels.classes), [*table.remarks, *labels.remarks, *encoder.remarks()]

        # Scaling a category's coordinates would make the rare ones the most distant, so only measures are scaled.
        scaling, candidates = "none", None if self.scaling is None else [self.scaling]
        if encoder.nominals:
            scaling = "standard" if self.scaling in (None, "learned") else self.scaling
            candidates = {None: ["none", "learned"], "learned": ["learned"]}.get(self.scaling, ["none"])
        self.encoder_ = encoder.scaled(table, scaling)
        training = Training(self.encoder_.transform(table), labels.codes[labels.codes >= 0], table.lines)
        if self.keep is None:
            self._choose_rule(training, candidates)
        else:
            self._learn_prototypes(training, self.keep)
        if self.choice_["scaling"] == "none":
            self.choice_["scaling"] = scaling
        self.n_rows_, self.baseline_error_ = len(table), 1 - float(np.bincount(training.labels).max()) / len(table)
        self.reach_ = self._measure_reach(training.points)
        return self

    def predict(self, data: Any) -> Array:
        """Return the class of each row. `Predictor` also marks and explains."""
        winners = self.predict_proba(data).argmax(axis=1)
        return self.classes_[winners]

    def predict_proba(self, data: Any) -> Array:
        """Return each class's share of the vote, with shape (n_rows, n_classes)."""
        check_is_fitted(self)
        return self.vote(self.encoder_.transform(data))

    def vote(self, points: Array) -> Array:
        """`predict_proba` for the encoder's points."""
        return self.estimator_.predict_proba(self.map_.apply(points, self.n_jobs))

    def nearest(self, points: Array, k: int) -> tuple[Array, Array]:
        """The distances and positions of the k stored rows or prototypes nearest to each of the encoder's points."""
        images = self.map_.apply(points, self.n_jobs)
        return self.estimator_.kneighbors(images, k) if self.training_ else self.estimator_._search(images, k)

    def make_rule(self, n_neighbors: int, n_coordinates: int) -> KNeighborsClassifier:
        """The chosen rule, not yet fitted, with another k."""
        name = self.choice_["weights"]
        weights = SamworthWeights(n_coordinates) if name == "samworth" else name
        return KNeighborsClassifier(n_neighbors, weights=weights, metric=self.choice_["metric"], n_jobs=self.n_jobs)

    def figures(self) -> dict[str, Any]:
        """The choice and its error, as plain values."""
        return {
            "target": self.target_,
            "classes": self.classes_.tolist(),
            "rows": self.n_rows_,
            "stored_rows": self.n_stored_,
            "columns": {column.name: column.kind for column in self.encoder_.columns},
            **self.choice_,
            "error": self.error_,
            "baseline_error": self.baseline_error_,
        }

    @property
    def n_stored_(self) -> int:
        return len(self.training_.labels if self.training_ else self.estimator_.prototypes_)

    def _saved_data(self) -> State:
        return {"prototypes": self.estimator_} if self.training_ is None else self.training_._asdict()

    def _restore(self, state: State) -> None:
        if "prototypes" in state:
            self.training_, self.estimator_ = None, state["prototypes"]
        else:
            self.training_ = training = Training(state["points"], state["labels"], state["lines"])
            images = self.map_.apply(training.points)
            self.estimator_ = self.make_rule(self.choice_["n_neighbors"], images.shape[1]).fit(images, training.labels)

    def _choose_rule(self, training: Training, scalings: list[str] | None) -> None:
        given: dict[str, Any] = {"n_neighbors": self.n_neighbors, "weights": self.weights, "metric": self.metric}
        search = KNeighborsClassifierCV(**given, scaling=scalings, n_jobs=self.n_jobs).fit(
            training.points, training.labels
        )
        self.selection_, self.choice_, self.error_ = search, dict(search.best_params_), search.error_
        self.estimator_ = search.estimator_
        self.training_ = training
        self.map_: LinearMap = search.map_

    def _learn_prototypes(self, training: Training, keep: float) -> None:
        from vicinal.editing import PrototypeClassifier

        if (self.n_neighbors, self.weights, self.metric) != (None, None, None) or self.scaling == "learned":
            raise ValueError("--keep learns its own metric, so it takes no k, weights, metric or learned scaling.")
        points, labels, _ = training
        search = choose_plain_scaling(points, labels, "none" if self.encoder_.nominals else self.scaling, self.n_jobs)
        images, is_test = search.map_.apply(points, self.n_jobs), hold_out(points, labels)
        trial = PrototypeClassifier(keep, n_jobs=self.n_jobs).fit(images[~is_test], labels[~is_test])
        self.error_ = 1 - float(trial.score(images[is_test], labels[is_test]))
        self.choice_ = {"n_neighbors": 1, "weights": "uniform", "metric": "learned", "scaling": search.scaling_}
        self.estimator_, self.training_, self.map_ = trial.fit(images, labels), None, search.map_

    def _measure_reach(self, points: Array) -> float:
        if self.training_ is None:
            distances = self.nearest(sample_of(points, _ROWS_FOR_REACH), 1)[0]
        else:
            # Copies of a row would make every row seem to have close company.
            records = np.unique(number_records(points, "copies"), return_index=True)[1]
            index: Index = self.estimator_.index_
            if len(records) < 0.95 * len(points):
                index = Index(self.map_.apply(points[records]), index.metric, n_jobs=self.n_jobs, expected_k=2)
            queries = self.map_.apply(points[sample_of(records, _ROWS_FOR_REACH)])
            distances = index.query(queries, min(2, index.n_rows))[0][:, -1]
        return _FAR_FACTOR * float(np.quantile(distances, _FAR_QUANTILE))


def choose_plain_scaling(points: Array, labels: Array, given: str | None, n_jobs: int | None) -> KNeighborsClassifierCV:
    """Choose the scaling that prototypes start from."""
    search = KNeighborsClassifierCV(None, ["uniform"], ["euclidean"], [given] if given else ["standard", "none"])
    ks = [k for k in (1, 5) if 10 * k < len(points)] or [1]
    return search.set_params(n_neighbors=ks, n_jobs=n_jobs).fit(points, labels)


def hold_out(points: Array, labels: Array) -> Array:
    """Mark a quarter of the rows, with all their copies."""
    return deal_folds(labels, number_records(points, "auto")).folds == 0
