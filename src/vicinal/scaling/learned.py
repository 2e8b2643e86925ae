"""A linear metric learned from labels, by neighbourhood components analysis.

Each row picks a neighbour with a probability in proportion to exp(−distance²), and the map is moved to raise the
logarithm of the chance that the two share a class. Steps are taken on random batches, so the time does not grow with
the number of rows.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import randomized_svd

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._kernels.learning.picking import LANES, weigh_picks
from vicinal._runtime.arrays import Array, padded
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
        return _loss_and_pull(points[:_BATCH] @ start, labels[:_BATCH], groups[:_BATCH], 3 * _PICKERS)[0]

    starts = _starts(points[:_ROWS_FOR_START], labels[:_ROWS_FOR_START], scaling.units)
    start = min((start * zoom for start in starts for zoom in (0.5, 1, 2)), key=first_loss)
    matrix = start @ _descend(points @ start, labels, groups)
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


def _descend(points: Array, labels: Array, groups: Array) -> Array:
    """Adam on diag(exp(stretch)) · (I + mixing). A useless column can fade quickly, and needs little evidence."""
    (n_rows, width), rng = points.shape, np.random.default_rng(0)
    state, gradient = np.zeros((2, width + 1, width), np.float32)
    stretch, mixing, identity = state[0], state[1:], np.eye(width, dtype=np.float32)
    adam = Adam(state, np.append(0.05, np.full(width, 0.15 / np.sqrt(width + 4)))[:, None], decays=(0.2, 1 / 30))
    stiffness = np.append(0.1, np.full(width, 4))[:, None].astype(np.float32) * (_PRIOR_ROWS / n_rows)
    # Drawing holds the GIL, and is quicker all at once than between steps that flush the cache.
    batches = np.array([rng.choice(n_rows, min(n_rows, _BATCH), replace=False) for _ in range(_STEPS)])
    for step, batch, batch_labels, batch_groups in zip(itertools.count(1), batches, labels[batches], groups[batches]):
        checkpoint()
        stretched, mixer = points.take(batch, axis=0) * np.exp(stretch), identity + mixing
        gradient[1:] = stretched.T @ _loss_and_pull(stretched @ mixer, batch_labels, batch_groups, _PICKERS)[1]
        np.einsum("ij,ij->i", gradient[1:], mixer, out=gradient[0])
        adam.descend(gradient + stiffness * state, min(1, 1.5 * (1 - step / _STEPS)))
    return np.exp(stretch)[:, None] * (identity + mixing)


def _loss_and_pull(images: Array, labels: Array, groups: Array, n_pickers: int) -> tuple[float, Array]:
    """The mean loss of the first rows, which pick among all, and its gradient with respect to every image."""
    count, pickers = len(images), images[:n_pickers]
    # Copies of the last row fill the vectors, and are never picked.
    images, labels, groups = padded(images, LANES), padded(labels, LANES), padded(groups, LANES)
    size = len(images)
    pulls, squares, totals = (2 * pickers) @ images.T, np.einsum("ij,ij->i", images, images), np.zeros(size, np.float32)
    squares[count:] = np.inf
    loss = weigh_picks(pulls, squares, labels, groups, _FLOOR, totals)
    pull = totals[:, None] * images - pulls.T @ pickers
    pull[: len(pickers)] -= pulls @ images
    return loss, pull[:count]
