"""Learning where prototypes should lie, and the metric in which they are compared.

k-means in each class places the first prototypes. Adam then lowers the error of the soft nearest-neighbour rule, and
at intervals the rest of the prototypes go where that error is greatest. A point meets only its few nearest prototypes,
so a step costs no more when there are thousands. Points are jittered as their neighbours differ, which keeps the
boundaries away from the training rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from vicinal._kernels.learning.soft_neighbors import Labelled, add_gradients
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.scaling.adam import Adam
from vicinal.search import Index

RIVALS = 12
_FIRST_SHARE, _K_MEANS_ROUNDS, _GROWTH_STAGES = 0.6, 5, 4
# A prototype is spare if it prevents less than this share of the errors that an average one does.
_SPARE = 0.02
_LEAST_BATCH, _MOST_BATCHES, _EPOCHS_PER_SEARCH = 256, 64, 2
# Lengths are in units of the typical distance to the first prototypes, among the points that classes contest.
_SHARPNESS, _POSITION_RATE, _METRIC_RATE, _LENIENCY = 2.0, 0.03, 0.01, 0.2
_NEIGHBORS, _JITTER, _NOISE_POOL = 6, 0.7, 1 << 14
_FARTHEST = 1e6


class Prototypes(NamedTuple):
    """A point x is at the distance |(x - position) @ metric| from each."""

    positions: Array
    labels: Array
    metric: Array


class Settings(NamedTuple):
    size: int
    n_steps: int
    learn_metric: bool
    rng: np.random.Generator
    n_jobs: int | None


def learn(points: Array, labels: Array, settings: Settings) -> Prototypes:
    """Points have a multiple of LANES columns, and every label up to the largest occurs."""
    positions, owners = _first_prototypes(points, labels, settings)
    distances, rivals = Index(positions, n_jobs=settings.n_jobs).query(points, min(RIVALS, len(owners)))
    is_contested = ((owners[rivals] != labels[:, None]) & (distances < 2 * distances[:, :1])).any(axis=1)
    unit = _typical(distances[is_contested if is_contested.sum() >= RIVALS else slice(None), 0])
    points, positions = (np.clip(x / unit, -_FARTHEST, _FARTHEST).astype(np.float32) for x in (points, positions))
    trainer = _PrototypeTrainer(points, labels, positions, owners, settings)
    for stages_left in range(_GROWTH_STAGES, 0, -1):
        trainer.train(settings.n_steps // (2 * _GROWTH_STAGES))
        trainer.regrow(stages_left)
    trainer.train(settings.n_steps - trainer.step)
    return Prototypes(
        trainer.positions.values * np.float64(unit), trainer.owners, trainer.metric.values / np.float64(unit)
    )


def _first_prototypes(points: Array, labels: Array, settings: Settings) -> tuple[Array, Array]:
    sizes = np.bincount(labels)
    spare = max(settings.size * _FIRST_SHARE - len(sizes), 0)
    counts = np.minimum(1 + (spare * sizes / len(labels)).astype(int), sizes)
    classes = np.split(points[np.argsort(labels, kind="stable")], sizes.cumsum()[:-1])
    centres = [_k_means(members, count, settings) for members, count in zip(classes, counts, strict=True)]
    return np.vstack(centres), np.repeat(np.arange(len(sizes), dtype=labels.dtype), counts)


def _k_means(points: Array, count: int, settings: Settings) -> Array:
    centres = points[settings.rng.choice(len(points), count, replace=False)]
    for _ in range(_K_MEANS_ROUNDS if count > 1 else 1):
        cells = Index(centres, n_jobs=settings.n_jobs, expected_k=1).query(points)[1][:, 0]
        occupied, means, _ = _means_by(cells, points, np.ones(len(points)))
        centres[occupied] = means
    return centres


def _means_by(keys: Array, points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The distinct keys, and the weighted mean and total weight of the points with each."""
    distinct, groups = np.unique(keys, return_inverse=True)
    totals = np.bincount(groups, weights)
    shares = sparse.csr_array((weights / totals[groups], (groups, np.arange(len(keys)))))
    return distinct, shares @ points, totals


def _typical(lengths: Array) -> float:
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


class _Jitter:
    """Noise as long as a point's step to its nearest neighbour: half in any direction, half along such steps."""

    def __init__(self, points: Array, labels: Array, settings: Settings) -> None:
        size, self._rng = len(points), settings.rng
        distances, neighbors = Index(points, n_jobs=settings.n_jobs).query(None, min(_NEIGHBORS, size - 1))
        self._lengths = _JITTER * np.minimum(distances[:, :1], 2 * _typical(distances[:, 0])).astype(np.float32)
        starts = settings.rng.integers(size, size=_NOISE_POOL if size > _LEAST_BATCH else 4 * size)
        ends = neighbors[starts, settings.rng.integers(neighbors.shape[1], size=len(starts))]
        along = _unit_rows((points[ends] - points[starts]) * (labels[ends] == labels[starts])[:, None])
        anywhere = _unit_rows(settings.rng.standard_normal(along.shape) * points.any(axis=0))
        self._pool = (along * settings.rng.standard_normal((len(along), 1)) + anywhere).astype(np.float32)

    def draw(self, batch: Array) -> Array:
        picks = self._rng.integers(len(self._pool), size=len(batch))
        return self._pool.take(picks, axis=0) * self._lengths.take(batch, axis=0)


def _unit_rows(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)


def _errors(chances: Array, is_friend: Array) -> Array:
    """Each point's chance to pick an enemy, and never quite 0."""
    return 1 + 1e-12 - (chances * is_friend).sum(axis=1) / (chances.sum(axis=1) + 1e-300)


class _PrototypeTrainer:
    def __init__(self, points: Array, labels: Array, positions: Array, owners: Array, settings: Settings) -> None:
        self._points, self._labels, self._settings, self.step = points, labels, settings, 0
        self._jitter, self._identity = _Jitter(points, labels, settings), np.eye(points.shape[1], dtype=np.float32)
        self._per_column = max(int(points.any(axis=0).sum()), 1) ** -0.5
        self.metric = Adam(self._identity * _SHARPNESS, _METRIC_RATE * self._per_column, None)
        self._place(positions, owners)

    def train(self, n_steps: int) -> None:
        size, stop, epoch = len(self._points), self.step + n_steps, 0
        n_batches = min(-(-size // _LEAST_BATCH), _MOST_BATCHES)
        while self.step < stop:
            if epoch % max(_EPOCHS_PER_SEARCH, 16 // n_batches) == 0:
                rivals = self._search()[1]
            with single_threaded():
                for batch in np.array_split(self._settings.rng.permutation(size), n_batches)[: stop - self.step]:
                    self._descend(batch, rivals.take(batch, axis=0))
            epoch += 1

    def regrow(self, stages_left: int) -> None:
        """Remove the prototypes that no point would miss, and add some amid the points that one enemy misleads most."""
        distances, rivals = self._search()
        is_friend = self.owners[rivals] == self._labels[:, None]
        chances = np.exp(distances[:, :1] ** 2 - distances**2)
        errors = _errors(chances, is_friend)
        served = np.flatnonzero(is_friend[:, 0])
        harm = _errors(chances[served, 1:], is_friend[served, 1:]) - errors[served]
        worth = np.bincount(rivals[served, 0], np.maximum(harm, 1e-12), len(self.owners))
        # Prototypes may be spare only thanks to each other, so some of them stay, and all do at the last stage.
        is_spare = (worth < _SPARE * worth.mean()) & (self._settings.rng.random(len(worth)) < 2 / 3) & (stages_left > 1)
        is_kept = (worth > 0) & ~is_spare
        by_worth = np.argsort(-worth, kind="stable")
        is_kept[by_worth[np.unique(self.owners[by_worth], return_index=True)[1]]] = True  # The best of each class.
        wanted = (self._settings.size - np.count_nonzero(is_kept)) // stages_left

        n_classes = int(self._labels.max()) + 1
        enemies = rivals[np.arange(len(rivals)), is_friend.argmin(axis=1)]
        groups, centres, totals = _means_by(enemies * n_classes + self._labels, self._points, errors)
        worst = np.argsort(-totals, kind="stable")[:wanted]
        singles = np.argsort(-errors, kind="stable")[: wanted - len(worst)]
        self._place(
            np.vstack([self.positions.values[is_kept], centres[worst], self._points[singles]]),
            np.concatenate([self.owners[is_kept], groups[worst] % n_classes, self._labels[singles]]),
        )

    def _place(self, positions: Array, owners: Array) -> None:
        self.positions = Adam(positions.astype(np.float32), _POSITION_RATE * self._per_column, 1)
        self.owners = owners.astype(self._labels.dtype)

    def _search(self) -> tuple[Array, Array]:
        k, metric = min(RIVALS, len(self.owners)), self.metric.values
        with single_threaded():
            positions, points = self.positions.values @ metric, self._points @ metric
        return Index(positions, n_jobs=self._settings.n_jobs, expected_k=k).query(points, k)

    def _descend(self, batch: Array, rivals: Array) -> None:
        points = self._points.take(batch, axis=0) + self._jitter.draw(batch)
        positions, metric = self.positions.values, self.metric.values
        seen = Labelled(points @ metric, self._labels[batch], np.zeros_like(points))
        prototypes = Labelled(positions @ metric, self.owners, np.zeros_like(positions))
        add_gradients(seen, prototypes, rivals, _LENIENCY, np.empty(rivals.shape[1], np.float32))
        stretch = points.T @ seen.gradients + positions.T @ prototypes.gradients
        if not self._settings.learn_metric:
            stretch = self._identity * np.trace(stretch)  # The scale alone, which is the rule's softness.

        self.step += 1
        pace = min(1.0, self.step / 30, 2 * (1 - self.step / (self._settings.n_steps + 1)))
        self.positions.descend(prototypes.gradients @ metric.T, pace)
        self.metric.descend(stretch, pace if self._settings.learn_metric else pace * self._per_column)
