"""The base learners: rules, and the spaces that they work in.

To add a learner, write its rule or its space, and list the pair in `base_learners`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded, without_openmp
from vicinal.bounds.boosting import boosted_posteriors
from vicinal.bounds.cross_fitting import CrossFitting, Learner, Representation, Rule
from vicinal.bounds.discriminative import Fold, kernel_posteriors, logistic_posteriors, sparse_logistic_posteriors
from vicinal.bounds.local import KS, WIDTHS, local_posteriors, neighbor_table
from vicinal.bounds.mixtures import parametric_posteriors
from vicinal.learned import LearnedNeighborsClassifier
from vicinal.scaling import LinearMap, standard
from vicinal.scaling.learned import learn_metrics, principal_axes

_ROWS_FOR_AXES, _PRINCIPAL_AXES = 5_000, 40
_STEPS_FOR_SPACE = 400


def base_learners(task: CrossFitting, cheap: bool = False) -> list[Learner]:
    """The cheap ones give three arrays of probabilities in place of some seventy, and fit nothing by iteration."""
    plain = [PRINCIPAL] if task.is_wide else [STANDARD, SCORES]
    if cheap:
        return [(_local([16], {}), GIVEN), (_local([16], {}), plain[0]), (_fitted(_discriminant), plain[0])]
    neighbors, densities = _local(KS, WIDTHS), _fitted(_densities)
    if task.sparse_rows is not None:
        on_axes = [(neighbors, GIVEN), (densities, plain[0]), (_smooth(by_column=False), GIVEN)]
        return [(neighbors, SPARSE), (_fitted(sparse_logistic_posteriors), SPARSE), *on_axes]
    # Many columns are often on one scale, as pixels and embeddings are, and then their spreads say what matters.
    wide = [(_smooth(by_column=True), STANDARD_BY_RULE), (_smooth(by_column=False, n_stretches=1), GIVEN)]
    narrow = [(_smooth(by_column=True), STANDARD), (_smooth(by_column=True, n_stretches=3), SCORES)]
    return [
        *((neighbors, space) for space in (GIVEN, *plain, LEARNED)),
        *((densities, space) for space in (*plain, LEARNED_AXES, *([] if task.is_wide else USEFUL))),
        *(wide if task.is_wide else narrow),
        (_fitted(boosted_posteriors, is_costly=True), GIVEN),
        (Rule(_in_learned_space, is_slow=True), NETWORK_BY_RULE),
    ]


def _local(ks: Sequence[int], widths: dict[str, float]) -> Rule:
    def answer(task: CrossFitting, points: Array, fold: int | None) -> Iterator[tuple[str, Array]]:
        queries, partition = np.arange(task.n_scored) if fold is None else task.scored[fold], task.partition
        distances, rows = neighbor_table(points, partition, queries, max(ks), task.n_jobs, task.is_known, task.device)
        return local_posteriors(distances, partition.labels[rows], task.n_classes, ks, widths)

    return Rule(answer)


def _fitted(fit: Callable[[Fold], Iterable[tuple[str, Array]]], is_costly: bool = False) -> Rule:
    """The rule that calls `fit` for each fold, each on one thread, so that the thread count changes no result."""

    def answer(task: CrossFitting, points: Array, fold: int | None) -> list[tuple[str, Array]]:
        assert fold is not None
        (labels, groups, _), known, queries = task.partition, task.training[fold], task.scored[fold]
        with without_openmp():
            return list(fit(Fold(points[known], labels[known], groups[known], points[queries], task.n_classes)))

    return Rule(answer, is_by_fold=True, is_costly=is_costly)


def learned_vote(task: CrossFitting) -> Array | None:
    """The estimator holds out folds of its own. A row that it has not learned from is scored in any fold's space."""
    (labels, groups, _), scored = task.partition, np.arange(task.n_scored)
    known, others = np.flatnonzero(task.is_known[: task.n_fitted]), scored[~task.is_known[scored]]
    if task.learned is not None:
        return task.learned[scored]
    if not np.ptp(groups[known]):
        return None
    model = LearnedNeighborsClassifier(max_steps=_STEPS_FOR_SPACE, repeats="independent", n_jobs=task.n_jobs)
    model.fit(task.rows[known], labels[known], groups[known])
    found = np.zeros((len(task.is_known[: task.n_fitted]), task.n_classes))
    found[np.ix_(known, model.classes_)] = model.held_out_proba_
    if len(others):
        found[np.ix_(others, model.classes_)] = model.predict_proba_held_out(task.rows[others], others % len(known))
    return found[scored]


def _in_learned_space(task: CrossFitting, points: Array, fold: int | None) -> list[tuple[str, Array]]:
    return [] if (vote := learned_vote(task)) is None else [("Parzen window", vote)]


def _smooth(by_column: bool, n_stretches: int = 0) -> Rule:
    def fit(fold: Fold) -> Iterator[tuple[str, Array]]:
        fold = fold.scaled(by_column)
        yield from logistic_posteriors(fold)
        yield from kernel_posteriors(fold, n_stretches)

    return _fitted(fit, is_costly=True)


def _densities(fold: Fold) -> Iterator[tuple[str, Array]]:
    return parametric_posteriors(fold.points, fold.labels, fold.queries, fold.n_classes)


def _discriminant(fold: Fold) -> list[tuple[str, Array]]:
    return [next(_densities(fold))]


def _normal_scores(task: CrossFitting) -> list[Array]:
    """Each column made normal through its ranks, which undoes any increasing function of it."""
    return [ndtri(rankdata(task.rows, axis=0) / (len(task.rows) + 1))]


def _principal(task: CrossFitting) -> list[Array]:
    sample = task.rows[:_ROWS_FOR_AXES].astype(np.float64)
    centre, unit = sample.mean(axis=0), np.ptp(sample, axis=0).max() or 1
    with single_threaded():
        axes = principal_axes((sample - centre) / unit, _PRINCIPAL_AXES)
    return [LinearMap(centre, np.full(len(centre), unit), np.ascontiguousarray(axes)).apply(task.rows, task.n_jobs)]


def _metrics(task: CrossFitting) -> tuple[Array, list[LinearMap]]:
    """Points, and for each fold the metric that was learned for them."""
    source = task.rows if task.is_wide else task.points(SCORES)[0]
    task.maps = task.maps or learn_metrics(source, *task.partition[:2], task.training, task.n_jobs)
    return source, task.maps


def _learned(task: CrossFitting) -> list[Array]:
    source, maps = _metrics(task)
    return [each.apply(source, task.n_jobs) for each in maps]


def _leading_axes(images: Array) -> Array:
    """Drop the directions that a learned metric has all but flattened: a density would blow them up again."""
    with single_threaded():
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(images[:_ROWS_FOR_AXES], rowvar=False)))
        n_flat = np.count_nonzero(variances.cumsum() < 0.05 * variances.sum())
        return images @ axes[:, n_flat:][:, -_PRINCIPAL_AXES:]


def _useful(space: Representation) -> Representation:
    def make(task: CrossFitting) -> list[Array]:
        return [task.points(space)[0][:, _useful_columns(each)] for each in _metrics(task)[1]]

    return Representation(f"the useful {space.name}", make)


def _useful_columns(learned: LinearMap) -> Array:
    """Split the columns in two by the weight that a learned metric gives them, and keep the heavier part."""
    assert learned.matrix is not None
    weights = np.sqrt(np.linalg.norm(learned.matrix, axis=1))
    order, width = np.argsort(-weights, kind="stable"), len(weights)
    sizes = np.arange(1, width + 1)
    separation = (weights[order] - weights.mean()).cumsum() ** 2 / (sizes * np.maximum(width - sizes, 1))
    return order[: separation.argmax() + 1]


GIVEN = Representation("given columns", lambda task: [task.rows])
SPARSE = Representation("sparse columns", lambda task: [task.sparse_rows])
STANDARD = Representation("standardised columns", lambda task: [standard(task.rows).apply(task.rows, task.n_jobs)])
STANDARD_BY_RULE = Representation(STANDARD.name, GIVEN.make)  # Saves a copy of all the rows.
NETWORK_BY_RULE = Representation("a learned space", GIVEN.make)
SCORES = Representation("normal scores", _normal_scores)
PRINCIPAL = Representation("principal axes", _principal)
LEARNED = Representation("a learned metric", _learned)
LEARNED_AXES = Representation(LEARNED.name, lambda task: [_leading_axes(each) for each in task.points(LEARNED)])
USEFUL = _useful(STANDARD), _useful(SCORES)
