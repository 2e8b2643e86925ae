"""The Parzen vote: neighbours weigh exp(−sharpness · distance), and the prior counts as a further neighbour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import alone, map_spans
from vicinal.learned.targets import Targets
from vicinal.search import Index

NEIGHBORS = 400
_QUERIES_AT_ONCE = 256

Lists = tuple[Array, Array]
"""The distances and numbers of some queries' neighbours."""


class Window(NamedTuple):
    """The nearest row has a weight of 1, beside the prior's."""

    sharpness: float
    prior_weight: float

    def weigh(self, distances: Array) -> tuple[Array, Array]:
        """Each neighbour's share of the vote, and the prior's."""
        weights = np.exp(self.sharpness * (distances[:, :1] - distances))
        totals = weights.sum(axis=1) + self.prior_weight
        return weights / totals[:, None], self.prior_weight / totals


_SHARPNESSES = [2 ** (power / 2) for power in range(-4, 9)]
# The least is for a target whose mean is ruled by an outlier.
_PRIOR_WEIGHTS = [1e-20, *(3.0**power for power in range(-5, 5))]
WINDOWS = [Window(sharpness, weight) for sharpness in _SHARPNESSES for weight in _PRIOR_WEIGHTS]


def window_losses(
    targets: Targets,
    queries: Array,
    distances: Array,
    neighbors: Array,
    prior: Array,
    sharpnesses: Sequence[float] = _SHARPNESSES,
    prior_weights: Sequence[float] = _PRIOR_WEIGHTS,
) -> Array:
    """The queries' total loss under each pair of a sharpness and a prior weight: by default, the `WINDOWS`."""
    responses, prior_responses = targets.responses(queries, neighbors, prior)
    gaps = (distances.min(axis=1, keepdims=True) - distances).astype(np.float32)
    losses, responses, extra = [], responses.astype(np.float32), np.array(prior_weights)[:, None]
    for sharpness in sharpnesses:
        weights = np.exp(np.maximum(sharpness * gaps, -50))
        votes = (np.einsum("ij,ij->i", weights, responses) + extra * prior_responses) / (weights.sum(axis=1) + extra)
        losses.append(targets.losses(queries, votes).sum(axis=1))
    return np.concatenate(losses)


def best_without_each(losses: ArrayLike) -> Array:
    """Given each fold's loss under each candidate, the candidate that the other folds choose for it."""
    table = np.asarray(losses)
    return np.array([np.delete(table, fold, axis=0).sum(axis=0).argmin() for fold in range(len(table))])


class Voters:
    """Some training rows, indexed by their images, which are in the same order."""

    def __init__(self, images: Array, rows: Array, targets: Targets, n_jobs: int | None) -> None:
        self.rows, self.targets, self.prior = rows, targets, targets.prior(rows)
        self._k = min(NEIGHBORS, len(rows))
        self._index = Index(images, n_jobs=n_jobs, expected_k=self._k)

    def nearest(self, images: Array, k: int, n_jobs: int | None, where: Array | None = None) -> tuple[Array, Array]:
        self._index.n_jobs = n_jobs
        distances, places = self._index.query(images, k, where=where)
        return distances, self.rows[places]

    def vote(self, images: Array, window: Window, n_jobs: int | None) -> Array:
        def vote_on(span: slice) -> Array:
            return self.tally(self._lists(images[span], n_jobs), window)

        return np.concatenate(map_spans(vote_on, len(images), _QUERIES_AT_ONCE, n_jobs))

    def tally(self, lists: Lists, window: Window) -> Array:
        weights, prior_weights = window.weigh(lists[0])
        return self.targets.tally(lists[1], weights, self.prior, prior_weights)

    def losses(self, images: Array, queries: Array, n_jobs: int | None) -> tuple[Array, list[Lists]]:
        """The total loss, under each of the `WINDOWS`, of training rows that are not among the voters.

        Their neighbours come with it, in batches, and save a second search for their vote.
        """

        def score(span: slice) -> tuple[Array, Lists]:
            lists = self._lists(images[span], n_jobs)
            return window_losses(self.targets, queries[span], *lists, self.prior), lists

        losses, batches = zip(*map_spans(score, len(images), _QUERIES_AT_ONCE, n_jobs), strict=True)
        return np.sum(losses, axis=0), list(batches)

    def _lists(self, images: Array, n_jobs: int | None) -> Lists:
        with alone():
            return self.nearest(images, self._k, n_jobs)
