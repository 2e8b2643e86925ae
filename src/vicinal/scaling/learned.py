"""A linear metric learned from labels, by neighbourhood components analysis.

Each row picks a neighbour with a probability in proportion to exp(−distance²), and the map is moved to raise the
logarithm of the chance that the two share a class. Steps are taken on random batches, so the time does not grow with
the number of rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import randomized_svd

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._kernels.learning.matrices import COLUMNS, ROWS
from vicinal._kernels.learning.picking import Batch, Problem, pick
from vicinal._runtime.arrays import Array, aligned, round_up
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, run
from vicinal.classify import inputs
from vicinal.scaling.adam import Adam
from vicinal.scaling.columns import LinearMap, standard

MOST_DIMENSIONS = 64
_MOST_ROWS, _ROWS_FOR_START = 20_000, 3_000
_STEPS, _PICKERS, _BATCH = 200, 160, 768
# Added to the chance of a right pick, so that a wrong label cannot pull without limit.
_FLOOR = 0.05
# The weight, in rows, of the belief that the starting map is right.
_PRIOR_ROWS = 3.0


def learn_metric(rows: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None) -> LinearMap:
    """Learn a map to at most 64 dimensions, in which Euclidean neighbours tend to share their class.

    Rows with the same entry in `groups` may not pick each other.
    """
    rows = as_rows(rows, "X")
    largest_magnitude(rows, "X")
    labels = inputs.check_classes(None, labels, len(rows))[1]
    if groups is not None:
        groups = inputs.check_groups(groups, len(rows))
    return learn_metrics(rows, labels, groups, [np.arange(len(rows))], 1)[0]


def learn_metrics(
    rows: Array, labels: Array, groups: Array | None, subsets: Sequence[Array], n_jobs: int | None
) -> list[LinearMap]:
    """Learn a map from each subset of the row numbers, several at a time."""
    maps = [LinearMap()] * len(subsets)

    def learn(i: int) -> None:
        chosen = np.random.default_rng(0).permutation(subsets[i])[:_MOST_ROWS]
        maps[i] = _learn(rows[chosen], labels[chosen], chosen if groups is None else groups[chosen])

    with single_threaded():
        run(learn, range(len(subsets)), n_jobs)
    return maps


def principal_axes(centred: Array, count: int, rounds: int = 3, seed: int = 0) -> Array:
    """The directions of greatest variance as columns, followed by zeros if there are too few rows."""
    axes = randomized_svd(centred, min(count, *centred.shape), n_iter=rounds, random_state=seed)[2]
    return np.pad(axes.T, [(0, 0), (0, count - len(axes))])


def _learn(rows: Array, labels: Array, groups: Array) -> LinearMap:
    scaling = standard(rows)
    assert scaling.units is not None
    points, labels, groups = scaling.apply(rows, 1).astype(np.float32), labels.astype(np.int32), groups.astype(np.int32)

    def first_loss(start: Array) -> float:
        problem = Problem(points[:_BATCH] @ start, labels, groups, _FLOOR)
        return _Picking(problem, 3 * _PICKERS).loss(np.arange(len(problem.points)))

    starts = _starts(points[:_ROWS_FOR_START], labels[:_ROWS_FOR_START], scaling.units)
    start = min((start * zoom for start in starts for zoom in (0.5, 1, 2)), key=first_loss)
    matrix = start @ _descend(Problem(points @ start, labels, groups, _FLOOR))
    return scaling._replace(matrix=np.ascontiguousarray(matrix, np.float64))


def _starts(points: Array, labels: Array, units: Array) -> list[Array]:
    """Maps to start from, since a short descent cannot undo a bad choice of units."""
    width, members = points.shape[1], np.equal.outer(np.unique(labels), labels).astype(np.float32)
    sizes = members.sum(axis=1, keepdims=True)
    residuals = points - members.T @ (members @ points / sizes)
    varies = np.ptp(points, axis=0) > 0
    as_given = varies * units / units[varies].max(initial=np.finfo(float).tiny)
    if width > MOST_DIMENSIONS:
        explained = np.maximum(points.var(axis=0) - residuals.var(axis=0), 0)
        factors = [as_given.astype(np.float32), np.sqrt(explained)]
        starts = [each[:, None] * principal_axes(points * each, MOST_DIMENSIONS) for each in factors]
    else:
        variances, axes = np.linalg.eigh(residuals.T.astype(np.float64) @ residuals / len(points))
        whitening = axes / np.sqrt(np.maximum(variances, 0) + 1e-3 + (width / len(points)) ** 2) @ axes.T
        starts = [np.diag(varies * 1.0), np.diag(as_given), varies[:, None] * whitening]
    # Scaled so that squared distances differ by a few units.
    spreads = [np.linalg.norm(np.cov(points @ start, rowvar=False, ddof=0)) or 1.0 for start in starts]
    return [(start / np.sqrt(spread)).astype(np.float32) for start, spread in zip(starts, spreads, strict=True)]


def _descend(problem: Problem) -> Array:
    """Adam on diag(exp(stretch)) · (I + mixing). A useless column can fade quickly, and needs little evidence."""
    (n_rows, width), rng, picking = problem.points.shape, np.random.default_rng(0), _Picking(problem, _PICKERS)
    state = picking.state
    adam = Adam(state, np.append(0.05, np.full(width, 0.15 / np.sqrt(width + 4)))[:, None], decays=(0.2, 1 / 30))
    stiffness = np.append(0.1, np.full(width, 4))[:, None].astype(np.float32) * (_PRIOR_ROWS / n_rows)
    # Drawing holds the GIL, and is quicker all at once than between steps that flush the cache.
    for step, rows in enumerate([rng.choice(n_rows, min(n_rows, _BATCH), replace=False) for _ in range(_STEPS)], 1):
        picking.loss(rows)
        adam.descend(picking.gradient + stiffness * state, min(1, 1.5 * (1 - step / _STEPS)))
    return np.exp(state[0])[:, None] * (np.eye(width, dtype=np.float32) + state[1:])


class _Picking:
    """The arrays that `pick` works in, for batches that are as large as the rows allow."""

    def __init__(self, problem: Problem, n_pickers: int) -> None:
        count, width = min(len(problem.points), _BATCH), problem.points.shape[1]
        self._problem, self._n_pickers = problem, min(n_pickers, count)
        self.state, self.gradient = np.zeros((2, width + 1, width), np.float32)
        size, height = round_up(count, COLUMNS), round_up(width, ROWS)
        lines = aligned((3 * height + round_up(self._n_pickers, ROWS) + 2, size), np.float32)
        lines.fill(0)
        self._batch = Batch._make(
            [
                *lines[: 3 * height].reshape(3, height, size),
                lines[3 * height : -2],
                *lines[-2:],
                *np.zeros((2, size), np.int32),
                *np.zeros((2, height, height), np.float32),
            ]
        )

    def loss(self, rows: Array) -> float:
        """At the present `state`. It leaves the `gradient` there."""
        checkpoint()
        return pick(self._problem, rows, self._n_pickers, self.state, self._batch, self.gradient)
