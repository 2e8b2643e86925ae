"""The Parzen vote: neighbours weigh exp(−sharpness · distance), and the prior counts as a further neighbour."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import alone, run
from vicinal.learned.targets import Targets
from vicinal.search import Index

NEIGHBORS = 400
_QUERIES_AT_ONCE = 256


class Window(NamedTuple):
    """The nearest row has a weight of 1, beside the prior's."""

    sharpness: float
    prior_weight: float

    def weigh(self, distances: Array) -> tuple[Array, Array]:
        """Each neighbour's share of the vote, and the prior's."""
        weights = np.exp(self.sharpness * (distances[:, :1] - distances))
        totals = weights.sum(axis=1) + self.prior_weight
        return weights / totals[:, None], self.prior_weight / totals


_SHARPNESSES, _PRIOR_WEIGHTS = 2 ** np.arange(-2, 3.1, 0.5), 3.0 ** np.arange(-6, 5)
WINDOWS = [Window(float(sharpness), float(weight)) for sharpness in _SHARPNESSES for weight in _PRIOR_WEIGHTS]


def window_losses(targets: Targets, queries: Array, distances: Array, neighbors: Array, prior: Array) -> Array:
    """The queries' total loss under each of the `WINDOWS`."""
    ballots, prior_ballots = targets.ballots(queries, neighbors, prior)
    gaps, ballots = (distances.min(axis=1, keepdims=True) - distances).astype(np.float32), ballots.astype(np.float32)
    losses, extra = [], _PRIOR_WEIGHTS[:, None]
    for sharpness in _SHARPNESSES.tolist():
        weights = np.exp(np.maximum(sharpness * gaps, -50))
        votes = (np.einsum("ij,ij->i", weights, ballots) + extra * prior_ballots) / (weights.sum(axis=1) + extra)
        losses.append(targets.losses(queries, votes).sum(axis=1))
    return np.concatenate(losses)


def best_without_each(losses: Sequence[Array] | Array) -> Array:
    """Given each fold's loss under each candidate, the candidate that the other folds choose for it."""
    table = np.asarray(losses)
    return np.array([np.delete(table, fold, axis=0).sum(axis=0).argmin() for fold in range(len(table))])


class Voters:
    """Some training rows, indexed by their images."""

    def __init__(self, images: Array, rows: Array, targets: Targets, n_jobs: int | None) -> None:
        self.rows, self.targets, self.prior = rows, targets, targets.prior(rows)
        self._k = min(NEIGHBORS, len(rows))
        self._index = Index(images[rows], n_jobs=n_jobs, expected_k=self._k)

    def nearest(self, images: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self._index.n_jobs = n_jobs
        distances, places = self._index.query(images, k)
        return distances, self.rows[places]

    def vote(self, images: Array, window: Window, n_jobs: int | None) -> Array:
        def tally(_: slice, distances: Array, neighbors: Array) -> Array:
            weights, prior_weights = window.weigh(distances)
            return self.targets.tally(neighbors, weights, self.prior, prior_weights)

        return np.concatenate(self._each_batch(images, tally, n_jobs))

    def losses(self, images: Array, queries: Array, n_jobs: int | None) -> Array:
        """The total loss, under each of the `WINDOWS`, of training rows that are not among the voters."""

        def score(span: slice, distances: Array, neighbors: Array) -> Array:
            return window_losses(self.targets, queries[span], distances, neighbors, self.prior)

        return np.sum(self._each_batch(images, score, n_jobs), axis=0)

    def _each_batch(
        self, images: Array, read: Callable[[slice, Array, Array], Array], n_jobs: int | None
    ) -> list[Array]:
        batches, answers = list(spans(len(images) or 1, _QUERIES_AT_ONCE)), {}

        def search(at: int) -> None:
            with alone():
                answers[at] = read(batches[at], *self.nearest(images[batches[at]], self._k, n_jobs))

        run(search, range(len(batches)), n_jobs)
        return [answers[at] for at in range(len(batches))]
