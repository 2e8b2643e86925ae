"""A classifier of tables: the reading of the columns and the nearest-neighbour rule, as one model."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted, quoted
from vicinal.classify import KNeighborsClassifier
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.scaling import LinearMap
from vicinal.scaling.learned import learn_metrics
from vicinal.search import Index
from vicinal.selection import KNeighborsClassifierCV, SamworthWeights
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import deal_folds, join_groups
from vicinal.study.groups import find_group_column, number_groups
from vicinal.study.labels import read_labels
from vicinal.study.split import Split, find_times, make_split, read_times
from vicinal.tables import Table, TableEncoder, TableError, as_table

FEWEST_ROWS = 4
# A query is far if its nearest row is this many times as distant as all but the loneliest training rows' are.
_FAR_FACTOR, _FAR_QUANTILE, _ROWS_FOR_REACH = 2.0, 0.995, 5_000
_MOST_SCORED = 20_000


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
    group : str, optional
        The column whose rows are held out together. By default one is looked for, and so are near-copies; "none"
        looks for neither.
    time : str, optional
        The column that orders the rows. `error_` is then that of predicting the last third from the rows before.
    repeats : {"auto", "copies", "independent"}, default="auto"
        As for `KNeighborsClassifierCV`.
    n_jobs : int, optional

    Attributes
    ----------
    target_ : str
    classes_ : ndarray of str
    choice_ : dict
        The `n_neighbors`, `weights`, `metric` and `scaling` in use.
    error_, baseline_error_ : float
        The error to expect on new rows, and that of always answering the commonest class.
    hopeful_error_ : float or None
        The error of rows that are left out one at a time, if `error_` holds out more than that.
    later_error_ : float or None
        The error of predicting the last third of the rows from those before, by `time_` or else in the table's order.
    group_, time_ : str or None
        The columns that were given or found.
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
        *("encoder_", "map_", "group_", "time_", "hopeful_error_", "later_error_", "n_copies_"),
    )
    # Model files of version 1 lack these.
    group_: str | None = None
    time_: str | None = None
    hopeful_error_: float | None = None
    later_error_: float | None = None
    n_copies_ = 0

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
        group: str | int | None = None,
        time: str | int | None = None,
        repeats: str = "auto",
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
        self.group = group
        self.time = time
        self.repeats = repeats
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
        codes = labels.codes[labels.codes >= 0]
        encoder = self._learn_encoder(table, codes)
        self.classes_, self.remarks_ = np.array(labels.classes), [*table.remarks, *labels.remarks, *encoder.remarks()]

        # Scaling a category's coordinates would make the rare ones the most distant, so only measures are scaled.
        scaling, candidates = "none", None if self.scaling is None else [self.scaling]
        if encoder.nominals:
            scaling = "standard" if self.scaling in (None, "learned") else self.scaling
            candidates = {None: ["none", "learned"], "learned": ["learned"]}.get(self.scaling, ["none"])
        self.encoder_ = encoder.scaled(table, scaling)
        training = Training(self.encoder_.transform(table), codes, table.lines)
        self.split_ = self._make_split(table, training)
        if self.keep is None:
            self._choose_rule(training, candidates)
        else:
            self._learn_prototypes(training, self.keep)
        if self.choice_["scaling"] == "none":
            self.choice_["scaling"] = scaling
        self.n_rows_, self.baseline_error_ = len(table), 1 - float(np.bincount(training.labels).max()) / len(table)
        self._measure_later_error(training)
        self.reach_ = self._measure_reach(training)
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

    def maps_from(self, subsets: list[Array]) -> list[LinearMap]:
        """`map_` for each subset of the training rows, learned again if it has seen labels."""
        if self.training_ is None or self.choice_["scaling"] != "learned":
            return [self.map_] * len(subsets)
        return learn_metrics(self.training_.points, self.training_.labels, self.split_.groups, subsets, self.n_jobs)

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
            "hopeful_error": self.hopeful_error_,
            "later_error": self.later_error_,
            "baseline_error": self.baseline_error_,
            "group": self.group_,
            "time": self.time_,
            "copies": self.n_copies_,
        }

    @property
    def n_stored_(self) -> int:
        return len(self.training_.labels if self.training_ else self.estimator_.prototypes_)

    @property
    def _format_version(self) -> int:
        return 2

    def _saved_data(self) -> State:
        return {"prototypes": self.estimator_} if self.training_ is None else self.training_._asdict()

    def _restore(self, state: State) -> None:
        if "prototypes" in state:
            self.training_, self.estimator_ = None, state["prototypes"]
        else:
            self.training_ = training = Training(state["points"], state["labels"], state["lines"])
            images = self.map_.apply(training.points)
            self.estimator_ = self.make_rule(self.choice_["n_neighbors"], images.shape[1]).fit(images, training.labels)

    def _learn_encoder(self, table: Table, labels: Array) -> TableEncoder:
        """Set `group_` and `time_` as given, or find `group_`. They are no coordinates, unless `columns` has them."""
        self.group_ = None if self.group in (None, "none") else table.column(str(self.group))
        self.time_ = None if self.time is None else table.column(self.time)
        roles = {name: role for name, role in ((self.group_, "group"), (self.time_, "time")) if name is not None}
        if self.target_ in roles:
            raise TableError(f"{quoted(self.target_)} is the target, so it cannot be the {roles[self.target_]} too.")

        def learn() -> TableEncoder:
            aside = roles.keys() - table.columns(self.columns)
            choices: dict[str, Any] = {"columns": self.columns, "categorical": self.categorical}
            choices |= {"ignore": [*table.columns(self.ignore), *aside], "mark_blanks": self.metric != "haversine"}
            found = TableEncoder.learn(table, target=self.target_, **choices)
            columns = [replace(each, kind=roles[each.name]) if each.name in aside else each for each in found.columns]
            return replace(found, columns=columns)

        encoder = learn()
        if self.group is None and (column := find_group_column(table, encoder, encoder.transform(table), labels)):
            self.group_ = column.name
            if column.is_code and sum(each.is_used for each in encoder.columns if each.name != column.name):
                roles[column.name] = "group"
                return learn()
        return encoder

    def _make_split(self, table: Table, training: Training) -> Split:
        points, labels, _ = training
        copies = copy_ids(points, self.repeats, labels, self.n_jobs, near=self.group != "none")
        groups, self.n_copies_ = None, len(copies) - int(copies.max()) - 1
        if self.group_ is not None:
            if not (groups := number_groups(table, self.group_)).any():
                raise TableError(f"{quoted(self.group_)} has a single value, so no group can be held out.")
            advice = "" if self.group else " They were found to be alike; --group none turns that off."
            count = counted(groups.max() + 1, "group")
            self.remarks_.append(f"Rows with the same {quoted(self.group_)} are held out together: {count}.{advice}")
        if self.n_copies_:
            self.remarks_.append(f"Held out with the rows that they copy, or nearly: {counted(self.n_copies_, 'row')}.")
        if self.time_ is None:
            self.time_, times = find_times(table, self.encoder_, labels)
        else:
            times = read_times(table, self.time_)
        return make_split(copies, groups, times, by_periods=self.time is not None)

    def _choose_rule(self, training: Training, scalings: list[str] | None) -> None:
        points, labels, _ = training
        search = KNeighborsClassifierCV(self.n_neighbors, self.weights, self.metric, scalings, repeats="independent")
        search.set_params(n_jobs=self.n_jobs).fit(points, labels, self.split_.groups)
        self.selection_, self.choice_, self.error_ = search, dict(search.best_params_), search.error_
        self.estimator_ = search.estimator_
        self.training_ = training
        self.map_: LinearMap = search.map_
        self.hopeful_error_ = None
        if self.split_.groups.max() < 0.99 * len(labels) - 1:
            alone = clone(search).set_params(metric=search.metric_, scaling="none")
            self.hopeful_error_ = alone.fit(self.map_.apply(points, self.n_jobs), labels).error_

    def _learn_prototypes(self, training: Training, keep: float) -> None:
        from vicinal.editing import PrototypeClassifier

        if (self.n_neighbors, self.weights, self.metric) != (None, None, None) or self.scaling == "learned":
            raise ValueError("--keep learns its own metric, so it takes no k, weights, metric or learned scaling.")
        points, labels, _ = training
        given = "none" if self.encoder_.nominals else self.scaling
        search = choose_plain_scaling(points, labels, self.split_.groups, given, self.n_jobs)
        self.choice_ = {"n_neighbors": 1, "weights": "uniform", "metric": "learned", "scaling": search.scaling_}
        self.training_, self.map_, self.hopeful_error_ = None, search.map_, None
        self.estimator_ = PrototypeClassifier(keep, n_jobs=self.n_jobs).fit(
            self.map_.apply(points, self.n_jobs), labels
        )
        is_test = self.split_.held_out(labels)
        self.error_ = self._error_of(training, [(np.flatnonzero(~is_test), np.flatnonzero(is_test))])
        if self.split_.groups.max() < 0.99 * len(labels) - 1:
            is_test = self.split_._replace(groups=np.arange(len(labels))).held_out(labels)
            self.hopeful_error_ = self._error_of(training, [(np.flatnonzero(~is_test), np.flatnonzero(is_test))])

    def _measure_later_error(self, training: Training) -> None:
        forecasts = self.split_.forecasts()
        self.later_error_ = self._error_of(training, forecasts) if forecasts else None
        if self.time is not None and self.later_error_ is not None:
            self.error_ = self.later_error_

    def _error_of(self, training: Training, pairs: list[tuple[Array, Array]]) -> float:
        """The error of the chosen rule on the second rows of each pair, when it learns all from the first."""
        points, labels, _ = training
        maps, mistakes = self.maps_from([known for known, _ in pairs]), []
        for (known, queries), linear_map in zip(pairs, maps, strict=True):
            images, queries = linear_map.apply(points, self.n_jobs), sample_of(queries, _MOST_SCORED)
            if self.training_ is None:
                rule = clone(self.estimator_)
            else:
                rule = self.make_rule(min(self.choice_["n_neighbors"], len(known)), images.shape[1])
            mistakes.append(rule.fit(images[known], labels[known]).predict(images[queries]) != labels[queries])
        return float(np.concatenate(mistakes).mean())

    def _measure_reach(self, training: Training) -> float:
        points, labels, _ = training
        if self.training_ is None:
            distances = self.nearest(sample_of(points, _ROWS_FOR_REACH), 1)[0]
        else:
            # Its own copies or group would make every row seem to have close company.
            families = join_groups(distinct(points)[1].astype(np.int64), self.split_.families)
            is_query, index = deal_folds(labels, families).folds == 0, self.estimator_.index_
            if families.max() < 0.95 * len(points) and not is_query.all():
                index = Index(self.map_.apply(points[~is_query]), index.metric, n_jobs=self.n_jobs, expected_k=1)
                distances = index.query(self.map_.apply(sample_of(points[is_query], _ROWS_FOR_REACH)))[0]
            else:
                distances = index.query(self.map_.apply(sample_of(points, _ROWS_FOR_REACH)), 2)[0][:, 1]
        return _FAR_FACTOR * float(np.quantile(distances, _FAR_QUANTILE))


def choose_plain_scaling(
    points: Array, labels: Array, groups: Array, given: str | None, n_jobs: int | None
) -> KNeighborsClassifierCV:
    """Choose the scaling that prototypes start from."""
    room = len(groups) - np.bincount(groups).max()
    ks, scalings = [k for k in (1, 5) if 10 * k <= room] or [1], [given] if given else ["standard", "none"]
    search = KNeighborsClassifierCV(ks, "uniform", "euclidean", scalings, repeats="independent", n_jobs=n_jobs)
    return search.fit(points, labels, groups)
