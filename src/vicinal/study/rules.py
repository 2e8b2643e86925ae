"""The rules that a table's model chooses among: plain neighbours, a learned space, and prototypes.

Each votes on the encoder's points. A vote on classes is each class's share. A vote on a number is two columns: the
mean, and the voters' standard deviation, which is 0 if the rule does not tell it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier, KNeighborsRegressor
from vicinal.metrics import traits_of
from vicinal.scaling import LinearMap, learn_metric, standard, unscaled
from vicinal.search import Index
from vicinal.search.gpu.devices import device_for
from vicinal.selection import KNeighborsClassifierCV, KNeighborsRegressorCV, SamworthWeights
from vicinal.selection.folds import deal_folds, strata

# Hundreds of rows vote in a learned space. This many, which weigh most, explain an answer.
_EXPLAINING = 5


class Training(NamedTuple):
    """The labelled rows as the encoder gives them; their positions among the classes, or numbers; and their lines."""

    points: Array
    labels: Array
    lines: Array

    @property
    def n_classes(self) -> int:
        """0 for a target of numbers."""
        return 0 if self.labels.dtype.kind == "f" else int(self.labels.max()) + 1


class Trial(NamedTuple):
    """A rule, and its votes on rows that it has not seen. Being the best of many lowered their loss by `optimism`."""

    rule: "TableRule"
    rows: Array
    labels: Array
    votes: Array
    optimism: float = 0.0


@dataclass(frozen=True, eq=False)
class TableRule:
    name: ClassVar[str]
    map: LinearMap
    estimator: Any
    choice: dict[str, Any]
    n_classes: int
    n_jobs: int | None

    def vote(self, points: Array) -> Array:
        images = self.map.apply(points, self.n_jobs)
        if self.n_classes:
            return self._of_all_classes(self.estimator.predict_proba(images))
        return np.column_stack([self.estimator.predict(images), np.zeros(len(points))])

    def vote_as_held_out(self, points: Array) -> Array:
        """The vote on new rows, made as the votes of the rule's `Trial` were."""
        return self.vote(points)

    def images(self, points: Array) -> Array:
        """The places among which neighbours are found."""
        return self.map.apply(points, self.n_jobs)

    def nearest(self, points: Array, k: int) -> tuple[Array, Array]:
        return self.estimator.kneighbors(self.map.apply(points, self.n_jobs), k)

    def gaps(self, points: Array, rank: int = 1, among: Array | None = None) -> Array:
        """The distance to the stored row of that rank, or to the one of that rank among other points."""
        if among is None:
            return self.nearest(points, rank)[0][:, -1]
        index = Index(self.images(among), self.estimator.index_.metric, n_jobs=self.n_jobs, expected_k=rank)
        return index.query(self.images(points), rank)[0][:, -1]

    def refit(self, training: Training, groups: Array, known: Array) -> Self:
        """The same rule, having learnt all that depends on labels from the known rows alone."""
        images = self.map.apply(training.points[known], self.n_jobs)
        return replace(self, estimator=clone(self.estimator).fit(images, training.labels[known]))

    def _of_all_classes(self, shares: Array) -> Array:
        votes = np.zeros((len(shares), self.n_classes))
        votes[:, self.estimator.classes_] = shares
        return votes


class PlainRule(TableRule):
    name = "plain"

    @classmethod
    def choose(cls, training: Training, groups: Array, **options: Any) -> tuple[Trial, Any]:
        """The best rule by leave-one-out score, and the search that found it. `options` are the search's."""
        kind = KNeighborsClassifierCV if training.n_classes else KNeighborsRegressorCV
        search: Any = kind(repeats="independent", **options)
        votes, rows = search.fit_held_out(training.points, training.labels, groups), np.arange(len(groups))
        rule = cls(search.map_, search.estimator_, dict(search.best_params_), training.n_classes, search.n_jobs)
        if training.n_classes and search.pseudocount_:  # The search's error is then a log-loss.
            weight = search.pseudocount_ / search.n_neighbors_
            return Trial(
                rule, rows, training.labels, np.maximum((1 + weight) * votes - weight * search.base_rates_, 0)
            ), search
        votes = votes if training.n_classes else np.column_stack([votes, np.zeros(len(votes))])
        return Trial(
            rule, rows, training.labels, votes, max(search.error_ - float(search.curve_.errors.min()), 0)
        ), search

    @classmethod
    def fitted(
        cls, linear_map: LinearMap, choice: dict[str, Any], training: Training, n_jobs: int | None, device: str
    ) -> Self:
        images = linear_map.apply(training.points, n_jobs)
        estimator = make_neighbors(choice, images.shape[1], training.n_classes, n_jobs, device).fit(
            images, training.labels
        )
        return cls(linear_map, estimator, choice, training.n_classes, n_jobs)

    def refit(self, training: Training, groups: Array, known: Array) -> Self:
        part, linear_map = Training(*(each[known] for each in training)), self.map
        if self.choice["scaling"] == "learned":
            linear_map = learn_metric(part.points, strata(part.labels), _numbered(groups[known]))
        k = round(self.choice["n_neighbors"] * (len(known) / len(groups)) ** 0.5)  # kₙ grows as √n
        choice = self.choice | {"n_neighbors": min(max(k, 1), len(known))}
        return replace(
            self.fitted(linear_map, choice, part, self.n_jobs, self.estimator.device), n_classes=self.n_classes
        )


@dataclass(frozen=True, eq=False)
class LearnedRule(TableRule):
    """Its space treats a row beyond the training rows as one at their edge, so `gaps` are measured by `ruler`."""

    name = "learned"
    points: Array
    ruler: LinearMap

    @classmethod
    def train(cls, training: Training, groups: Array, *, are_scaled: bool, n_jobs: int | None) -> Trial:
        from vicinal.learned import LearnedNeighborsClassifier, LearnedNeighborsRegressor

        points, labels, _ = training
        kind = LearnedNeighborsClassifier if training.n_classes else LearnedNeighborsRegressor
        estimator: Any = kind(repeats="independent", n_jobs=n_jobs).fit(points, labels, groups)
        # They are taken out of the estimator, since a model file has no use for them.
        names = ["held_out_proba_"] if training.n_classes else ["held_out_predictions_", "held_out_std_"]
        votes = np.column_stack([vars(estimator).pop(name) for name in names])
        rule = cls.of(estimator, training, are_scaled=are_scaled)
        return Trial(rule, np.arange(len(labels)), labels, votes)

    @classmethod
    def of(cls, estimator: Any, training: Training, *, are_scaled: bool) -> Self:
        points, k = training.points, min(_EXPLAINING, len(training.points))
        choice = {"n_neighbors": k, "weights": "parzen", "metric": "euclidean", "scaling": "learned space"}
        ruler = unscaled(points) if are_scaled else standard(points)
        return cls(unscaled(points), estimator, choice, training.n_classes, estimator.n_jobs, points, ruler)

    def vote(self, points: Array) -> Array:
        return super().vote(points) if self.n_classes else np.column_stack(self.estimator.predict(points, True))

    def vote_as_held_out(self, points: Array, rows: Array | None = None) -> Array:
        """Each point is voted on in the space of one fold: that of the training row which it stands for."""
        rows = np.arange(len(points)) % len(self.points) if rows is None else rows
        if self.n_classes:
            return self._of_all_classes(self.estimator.predict_proba_held_out(points, rows))
        return np.column_stack([self.estimator.predict_held_out(points, rows), np.zeros(len(points))])

    def vote_on_rows(self, training: Training, known: Array, rows: Array) -> Array:
        """Held-out votes on training rows, by a rule that was refitted to the `known` ones, which are in order."""
        places = known.searchsorted(rows).clip(max=len(known) - 1)
        return self.vote_as_held_out(training.points[rows], places)

    def images(self, points: Array) -> Array:
        return self.estimator.transform(points)

    def gaps(self, points: Array, rank: int = 1, among: Array | None = None) -> Array:
        index = self._index if among is None else self._index_of(among)
        return index.query(self.ruler.apply(points, self.n_jobs), rank)[0][:, -1]

    def refit(self, training: Training, groups: Array, known: Array) -> Self:
        points, labels = training.points[known], training.labels[known]
        groups = groups[known] if np.ptp(groups[known]) else np.arange(len(known))
        estimator = clone(self.estimator).set_params(max_steps=self.estimator.n_steps_)
        return replace(self, estimator=estimator.fit(points, labels, groups), points=points)

    @cached_property
    def _index(self) -> Index:
        return self._index_of(self.points)

    def _index_of(self, points: Array) -> Index:
        return Index(self.ruler.apply(points, self.n_jobs), n_jobs=self.n_jobs, expected_k=1)


class PrototypeRule(TableRule):
    name = "prototypes"

    @classmethod
    def learn(cls, training: Training, groups: Array, keep: float, scaling: str | None, n_jobs: int | None) -> Self:
        from vicinal.editing import PrototypeClassifier

        points, labels, _ = training
        search = choose_plain_scaling(points, labels, groups, scaling, n_jobs)
        estimator = PrototypeClassifier(keep, n_jobs=n_jobs).fit(search.map_.apply(points, n_jobs), labels)
        choice = {"n_neighbors": 1, "weights": "uniform", "metric": "learned", "scaling": search.scaling_}
        return cls(search.map_, estimator, choice, training.n_classes, n_jobs)

    def on_a_quarter(self, training: Training, groups: Array) -> Trial:
        is_test = deal_folds(training.labels, groups).folds == 0
        votes = self.refit(training, groups, np.flatnonzero(~is_test)).vote(training.points[is_test])
        return Trial(self, np.flatnonzero(is_test), training.labels[is_test], votes)

    def nearest(self, points: Array, k: int) -> tuple[Array, Array]:
        return self.estimator._search(self.images(points), k)


def make_neighbors(choice: dict[str, Any], n_coordinates: int, n_classes: int, n_jobs: int | None, device: str) -> Any:
    weights = SamworthWeights(n_coordinates) if choice["weights"] == "samworth" else choice["weights"]
    kind = KNeighborsClassifier if n_classes else KNeighborsRegressor
    device = device_for(device, traits_of(choice["metric"]))
    return kind(choice["n_neighbors"], weights=weights, metric=choice["metric"], n_jobs=n_jobs, device=device)


def choose_plain_scaling(
    points: Array, labels: Array, groups: Array, given: str | None, n_jobs: int | None
) -> KNeighborsClassifierCV:
    """Choose the scaling that prototypes start from."""
    room = len(groups) - np.bincount(groups).max()
    ks, scalings = [k for k in (1, 5) if 10 * k <= room] or [1], [given] if given else ["standard", "none"]
    search = KNeighborsClassifierCV(ks, "uniform", "euclidean", scalings, repeats="independent", n_jobs=n_jobs)
    return search.fit(points, labels, groups)


def _numbered(groups: Array) -> Array:
    return np.unique(groups, return_inverse=True)[1]
