"""What the two models of a table share: reading its columns, choosing a rule, and measuring the error to expect."""

from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.utils import Tags

from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import counted, quoted
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.metrics import traits_of
from vicinal.search.gpu.devices import CPU, require_device
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import deal_folds, join_groups
from vicinal.study.giveaways import find_giveaways
from vicinal.study.groups import number_groups
from vicinal.study.places import in_degrees
from vicinal.study.roles import Picking, Roles, learn_encoders
from vicinal.study.rules import LearnedRule, PlainRule, TableRule, Training, Trial
from vicinal.study.split import Split, find_times, make_split, read_times
from vicinal.study.target import Target
from vicinal.tables import Table, TableEncoder, TableError, as_table

FEWEST_ROWS, _FEWEST_TO_LEARN = 4, 60
# A query is far if its nearest row is this many times as distant as all but the loneliest training rows' are.
_FAR_FACTOR, _FAR_QUANTILE, _ROWS_FOR_REACH = 2.0, 0.995, 5_000
_MOST_SCORED = 20_000
# Beyond this a row is far from everything, and squares could overflow.
_FARTHEST = 1e100


class _Fit(NamedTuple):
    """The rules that were tried on one encoder's points. `forecast` is the best one's, if a time was given."""

    encoder: TableEncoder
    training: Training
    best: Trial
    plain: Trial
    search: Any
    forecast: Trial | None


class TableModel(Estimator):
    """A subclass reads the target, turns votes into answers, and scores those."""

    _saved_attributes: ClassVar[tuple[str, ...]] = (
        *("target_", "choice_", "error_", "baseline_error_", "n_rows_", "reach_", "remarks_", "encoder_", "map_"),
        *("group_", "time_", "id_", "ids_", "hopeful_error_", "later_error_", "is_forecast_", "n_copies_"),
        *("calibration_", "giveaways_"),
    )
    training_: Training | None
    selection_: Any
    # Model files of version 1 lack these.
    group_: str | None = None
    time_: str | None = None
    id_: str | None = None
    ids_: list[str | None] | None = None
    hopeful_error_: float | None = None
    later_error_: float | None = None
    giveaways_: dict[str, float] | None = None
    calibration_: Any = None
    is_forecast_ = False
    n_copies_ = 0
    device = CPU

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        weights: str | None = None,
        metric: str | None = None,
        scaling: str | None = None,
        rule: str = "auto",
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
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scaling = scaling
        self.rule = rule
        self.columns = columns
        self.ignore = ignore
        self.categorical = categorical
        self.id = id
        self.group = group
        self.time = time
        self.repeats = repeats
        self.n_jobs = n_jobs
        self.device = device

    @atomic
    def fit(self, data: Any, target: Any) -> Self:
        """Learn from a `Table`, a Polars or pandas frame, a dict of columns or an array.

        `target` names a column of the data, or holds a value for each row, as scikit-learn's y does.
        """
        self._check_rule()
        require_device(self.device, [traits_of(self.metric)] if self.metric else [])
        found = Target.of(data, target)
        labels, is_known, remarks = self._read_target(found)
        table, labels, self.target_ = found.table.where(is_known), labels[is_known], found.name
        if len(table) < FEWEST_ROWS:
            raise TableError(
                f"{table.name} has {counted(len(table), 'labelled row')}; at least {FEWEST_ROWS} are needed."
            )
        roles = Roles.given(table, found.name, None if self.group == "none" else self.group, self.time, self.id)
        picking = Picking(self.columns, self.ignore, self.categorical, self.metric != "haversine")
        roles, encoders = learn_encoders(table, roles, picking, labels, finds_group=self.group is None)
        _, self.group_, self.time_, self.id_ = roles
        self.n_rows_, self.remarks_ = len(table), []
        encoders = [self._scaled(each, table) for each in encoders[: 1 if self.metric == "haversine" else 2]]
        trainings = [Training(_clipped(each.transform(table)), labels, table.lines) for each in encoders]
        self.split_ = self._make_split(table, encoders[0], trainings[0])
        fits = list(map(self._try_rules, encoders, trainings))
        self._adopt(fit := min(fits, key=lambda fit: self._loss(fit.forecast or fit.best)))
        if len(fits) > 1:
            use = "left out of" if fit is fits[0] else "kept in"
            self.remarks_.append(f"{quoted(self.time_)} is {use} the distances, since that forecasts better.")
        self.remarks_ = [*table.remarks, *remarks, *fit.encoder.remarks(), *self.remarks_]
        self.ids_ = table.cells(self.id_).cast(pl.String).to_list() if self.id_ and self.training_ else None
        return self

    def vote(self, points: Array) -> Array:
        """The answers for the encoder's points: probabilities, or a prediction and the ends of its interval."""
        return self._calibrated(self._rule.vote(points))

    def nearest(self, points: Array, k: int) -> tuple[Array, Array]:
        """The distances and positions of the k stored rows or prototypes nearest to each of the encoder's points."""
        return self._rule.nearest(points, k)

    def figures(self) -> dict[str, Any]:
        """The choice and its error, as plain values."""
        return {
            "target": self.target_,
            "rows": self.n_rows_,
            "stored_rows": self.n_stored_,
            "columns": {column.name: column.kind for column in self.encoder_.columns},
            "rule": self.rule_,
            **self.choice_,
            "error": self.error_,
            "hopeful_error": self.hopeful_error_,
            "later_error": self.later_error_,
            "baseline_error": self.baseline_error_,
            "group": self.group_,
            "time": self.time_,
            "copies": self.n_copies_,
            "giveaways": self.giveaways_,
        }

    @property
    def rule_(self) -> str:
        return self._rule.name

    @property
    def estimator_(self) -> Any:
        return self._rule.estimator

    @property
    def n_stored_(self) -> int:
        return len(self.training_.labels if self.training_ else self.estimator_.prototypes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _read_target(self, target: Target) -> tuple[Array, Array, list[str]]:
        """Each row's label, whether it has one, and remarks."""
        raise NotImplementedError

    def _calibrate(self, trial: Trial) -> Any:
        raise NotImplementedError

    def _losses(self, answers: Array, labels: Array) -> Array:
        """Each row's squared error, by which rules are compared. For classes that is Brier's score."""
        raise NotImplementedError

    def _mistakes(self, answers: Array, labels: Array) -> Array:
        """For each row, whether the likeliest class is wrong, or the squared error."""
        raise NotImplementedError

    def _error(self, answers: Array, labels: Array, optimism: float = 0.0) -> float:
        raise NotImplementedError

    def _describe_answers(self, answers: Array, labels: Array, known: Array) -> None:
        """Set `baseline_error_` and the subclass's own figures. `known` are the labels that a constant learns from."""
        raise NotImplementedError

    def _points(self, data: Any) -> Array:
        self._check_fitted()
        return self._encode(self.encoder_.align(as_table(data)))[0]

    def _encode(self, table: Table) -> tuple[Array, Array, dict[str, list[str]]]:
        points, unknown, unseen = self.encoder_.encode(table)
        return _clipped(points), unknown, unseen

    def _calibrated(self, votes: Array) -> Array:
        return votes if self.calibration_ is None else self.calibration_.apply(votes)

    def _names_plain_rule(self) -> bool:
        return (self.n_neighbors, self.weights, self.metric, self.scaling) != (None,) * 4

    def _check_rule(self) -> None:
        if self.rule not in ("auto", "plain", "learned"):
            raise ValueError(f"rule must be 'auto', 'plain' or 'learned', not {self.rule!r}.")
        if self.rule == "learned" and self._names_plain_rule():
            raise ValueError("--rule learned takes no k, weights, metric, scaling or --keep.")

    def _scaled(self, encoder: TableEncoder, table: Table) -> TableEncoder:
        """Scaling a category's coordinates would make the rare ones the most distant, so only measures are scaled."""
        if self.metric == "haversine":
            encoder, remark = in_degrees(encoder, table, self.scaling)
            self.remarks_.append(remark)
            return encoder
        return encoder.scaled(table, self._encoder_scaling(encoder))

    def _encoder_scaling(self, encoder: TableEncoder) -> str:
        if not encoder.nominals:
            return "none"
        return "standard" if self.scaling in (None, "learned") else str(self.scaling)

    def _make_split(self, table: Table, encoder: TableEncoder, training: Training) -> Split:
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
            self.time_, times = find_times(table, encoder, labels)
        else:
            times = read_times(table, self.time_)
        return make_split(copies, groups, times, by_periods=self.time is not None)

    def _try_rules(self, encoder: TableEncoder, training: Training) -> _Fit:
        best, search = self._choose_plain(encoder, training)
        plain, may_learn = best, self.split_.families.max() + 1 >= _FEWEST_TO_LEARN and not self._names_plain_rule()
        if self.rule == "learned" or (self.rule == "auto" and may_learn):
            learned = LearnedRule.train(
                training, self.split_.groups, are_scaled=bool(encoder.nominals), n_jobs=self.n_jobs
            )
            if self.rule == "learned" or self._loss(learned) < self._loss(plain):
                best = learned
        forecast = None if self.time is None else self._forecast(best.rule, training)
        return _Fit(encoder, training, best, plain, search, forecast)

    def _choose_plain(self, encoder: TableEncoder, training: Training, **options: Any) -> tuple[Trial, Any]:
        scalings = None if self.scaling is None else [self.scaling]
        if encoder.nominals:
            scalings = {None: ["none", "learned"], "learned": ["learned"]}.get(self.scaling, ["none"])
        options |= {
            "n_neighbors": self.n_neighbors,
            "weights": self.weights,
            "metric": self.metric,
            "device": self.device,
        }
        return PlainRule.choose(training, self.split_.groups, scaling=scalings, n_jobs=self.n_jobs, **options)

    def _answers(self, trial: Trial) -> Array:
        """A trial's votes under a calibration of their own."""
        return self._calibrate(trial).apply(trial.votes)

    def _loss(self, trial: Trial) -> float:
        return float(self._losses(self._answers(trial), trial.labels).mean()) + trial.optimism

    def _forecast(self, rule: TableRule, training: Training) -> Trial | None:
        """The votes on later rows, when the rule learns all from earlier ones."""
        if not (pairs := [(known, sample_of(later, _MOST_SCORED)) for known, later in self.split_.forecasts()]):
            return None
        votes = [rule.refit(training, self.split_.groups, known).vote(training.points[later]) for known, later in pairs]
        rows = np.concatenate([later for _, later in pairs])
        return Trial(rule, rows, training.labels[rows], np.concatenate(votes))

    def _adopt(self, fit: _Fit) -> None:
        """Take the best rule. `error_` comes from `held_out_`, which is `cross_validated_` or a forecast."""
        labels, best = fit.training.labels, fit.best
        self.encoder_, self._rule = fit.encoder, best.rule
        self.map_, self.choice_ = best.rule.map, dict(best.rule.choice)
        if self.choice_["scaling"] == "none":
            self.choice_["scaling"] = self._encoder_scaling(fit.encoder)
        self.training_, self.selection_ = (fit.training, fit.search) if fit.search else (None, None)
        self.cross_validated_, self.held_out_, self.is_forecast_ = best, fit.forecast or best, bool(fit.forecast)
        self.calibration_, rows = self._calibrate(self._trial_to_calibrate()), self.held_out_.rows
        answers = self._calibrated(self.held_out_.votes)
        self.error_ = self._error(answers, labels[rows], self.held_out_.optimism)
        self._describe_answers(answers, labels[rows], np.delete(labels, rows) if self.is_forecast_ else labels)
        self.later_error_ = self.error_ if self.is_forecast_ else self._measure_later_error(fit)
        self.hopeful_error_ = self._measure_hopeful_error(fit)
        self.giveaways_ = find_giveaways(fit.encoder, fit.training, self.split_.groups)
        self.reach_ = self._measure_reach(fit.training)

    def _trial_to_calibrate(self) -> Trial:
        return self.held_out_

    def _measure_later_error(self, fit: _Fit) -> float | None:
        """The table's order may not be one of time, so it counts only if the plain rule, which is quick, suffers."""
        later = None
        if self.time_ is None:
            if (later := self._forecast(fit.plain.rule, fit.training)) is None:
                return None
            calibration = self._calibrate(fit.plain)
            usual = self._mistakes(calibration.apply(fit.plain.votes), fit.plain.labels).mean()
            mistakes = self._mistakes(calibration.apply(later.votes), later.labels)
            if mistakes.mean() - usual <= max(usual / 10, 3 * mistakes.std() / len(mistakes) ** 0.5):
                return None
        if later is None or fit.best is not fit.plain:
            later = self._forecast(self._rule, fit.training)
        error = later and self._error(self._calibrated(later.votes), later.labels)
        return error if error is not None and (self.time_ or error > self.error_) else None

    def _measure_hopeful_error(self, fit: _Fit) -> float | None:
        if self.split_.groups.max() >= 0.99 * self.n_rows_ - 1:
            return None
        trials = self._one_at_a_time(fit), fit.best
        errors = [self._error(self._answers(trial), trial.labels, trial.optimism) for trial in trials]
        return min(errors) if min(errors) < self.error_ - 1e-12 else None

    def _one_at_a_time(self, fit: _Fit) -> Trial:
        options = clone(fit.search).set_params(metric=fit.search.metric_, scaling="none").get_params()
        del options["repeats"]
        options["device"] = fit.search.estimator_.device
        training = fit.training._replace(points=fit.plain.rule.images(fit.training.points))
        return PlainRule.choose(training, np.arange(self.n_rows_), **options)[0]

    def _measure_reach(self, training: Training) -> float:
        points, labels, _ = training
        if self.training_ is None:
            distances = self._rule.gaps(sample_of(points, _ROWS_FOR_REACH))
        else:
            # Its own copies or group would make every row seem to have close company.
            families = join_groups(distinct(points)[1].astype(np.int64), self.split_.families)
            is_query = deal_folds(labels, families).folds == 0
            if families.max() < 0.95 * len(points) and not is_query.all():
                distances = self._rule.gaps(sample_of(points[is_query], _ROWS_FOR_REACH), among=points[~is_query])
            else:
                distances = self._rule.gaps(sample_of(points, _ROWS_FOR_REACH), 2)
        return _FAR_FACTOR * float(np.quantile(distances, _FAR_QUANTILE))

    @property
    def _format_version(self) -> int:
        return 2

    def _saved_data(self) -> State:
        assert self.training_ is not None
        if isinstance(self._rule, LearnedRule):  # It holds the points.
            return {"learned": self.estimator_, "labels": self.training_.labels, "lines": self.training_.lines}
        return self.training_._asdict()

    def _restore(self, state: State) -> None:
        learned = state.get("learned")
        self.training_ = training = Training(
            learned._rows if learned else state["points"], state["labels"], state["lines"]
        )
        if learned:
            self._rule = LearnedRule.of(learned, training, are_scaled=bool(self.encoder_.nominals))
        else:
            self._rule = PlainRule.fitted(self.map_, self.choice_, training, self.n_jobs, self.device)


def _clipped(points: Array) -> Array:
    return points.clip(-_FARTHEST, _FARTHEST, out=points)
