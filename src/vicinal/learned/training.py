"""A network for each fold, trained so that the rows of a batch predict each other by their vote.

The folds advance together. Each keeps its weights from the round at which the *other* folds did best on their own
held-out rows, so a fold's held-out score is not the best of many.
"""

from operator import methodcaller

import numpy as np

from vicinal._kernels.learning.picking import LANES
from vicinal._kernels.learning.soft_votes import Batch, weigh_votes
from vicinal._runtime.arrays import Array, padded
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, map_items, run
from vicinal.learned.batches import Batches, with_every_class
from vicinal.learned.network import Network
from vicinal.learned.screening import gains
from vicinal.learned.targets import Classes, Targets
from vicinal.learned.window import Window, best_without_each, window_losses
from vicinal.scaling.adam import Adam

_RATE, _DECAY, _AVERAGING = 0.03, 0.02, 0.015
# A feature whose weights have the length w costs _SPARSITY / √rows · log(1 + _EASING·w) / _EASING. Useless features
# fade as a whole, and those that prove useful are let go.
_SPARSITY, _EASING = 0.3, 2
_ROUND, _PATIENCE, _LEAST_GAIN = 25, 4, 0.002
_CHECKED, _CHECKING_WINDOW = 1_000, Window(1.0, 0.03)
# Added to the vote for the own class, so that a wrong label cannot pull without limit.
_FLOOR = 1e-4
# In standard deviations: of the residuals, the corner of Huber's loss; of the target, the least that they count as.
_CORNER, _LEAST_DEVIATION = 3, 0.02


def train(
    features: Array, targets: Targets, groups: Array, folds: Array, max_steps: int, seed: int, n_jobs: int | None
) -> tuple[list[Network], int]:
    """The network of each fold, and the number of steps taken. The rows are in random order."""
    targets = targets.for_training()

    def start(fold: int) -> _Trainer:
        return _Trainer(features, targets, groups, folds == fold, np.random.default_rng([seed, fold]))

    with single_threaded():
        trainers = map_items(start, range(folds.max() + 1), n_jobs)
        kept = [trainer.result() for trainer in trainers]
        for done in range(0, max_steps, _ROUND):
            steps = min(_ROUND, max_steps - done)
            run(methodcaller("advance", steps), trainers, n_jobs)
            losses = np.array([trainer.losses for trainer in trainers])
            for fold in np.flatnonzero(best_without_each(losses) == done // _ROUND):
                kept[fold] = trainers[fold].result()
            curve = losses.sum(axis=0)
            if len(curve) > _PATIENCE and curve[-_PATIENCE:].min() >= (1 - _LEAST_GAIN) * curve[:-_PATIENCE].min():
                break
    return kept, done + steps


class _Trainer:
    """Adam on the rows outside a fold. What is kept and scored is the running mean of the weights."""

    def __init__(self, features: Array, targets: Targets, groups: Array, is_held: Array, rng: np.random.Generator):
        self._features, self._targets = features, targets
        self._values, self._groups = targets.values.astype(np.float32), groups.astype(np.int32)
        rows = np.flatnonzero(~is_held)
        self._batches, self._penalty = Batches(rows, targets, rng), _SPARSITY / len(rows) ** 0.5
        self._held, self._voters = (
            with_every_class(each, targets, _CHECKED) for each in (np.flatnonzero(is_held), rows)
        )
        self._gains = gains(features, targets, rows)[:, None]
        self._is_faded = bool((self._gains != 1).any())
        network = Network.random(features.shape[1], rng)
        # With all weights in one array, a step hands over the GIL a third as often for them.
        self._adam, self._mean, self._age, self._variance = Adam(network.flat(), _RATE), network.flat(), 0, 1.0
        self._network = network.over(self._adam.values)
        self.losses: list[float] = []

    def advance(self, steps: int) -> None:
        for rows in [self._batches.draw() for _ in range(steps)]:  # quicker than between steps that flush the cache
            checkpoint()
            self._step(rows)
        self.losses.append(self._held_out_loss())

    def result(self) -> Network:
        mean = self._network.over(self._mean)
        return Network(self._gains * mean.first, mean.bias.copy(), mean.second.copy())

    def _step(self, rows: Array) -> None:
        network, features = self._network, self._features.take(rows, axis=0)
        if self._is_faded:
            features *= self._gains.T
        images, hidden = network.forward(features)
        gradient = network.backward(features, hidden, self._pull(images, rows))
        lengths = np.sqrt(np.einsum("ij,ij->i", network.first, network.first)) + 1e-6
        gradient.first[:] += network.first * (self._penalty / (lengths * (1 + _EASING * lengths)))[:, None]
        self._age += 1
        self._adam.values *= 1 - _RATE * _DECAY
        self._adam.descend(gradient.flat(), 1)
        self._mean += max(_AVERAGING, 1 / self._age) * (self._adam.values - self._mean)

    def _pull(self, images: Array, rows: Array) -> Array:
        """Numbers are scored by their likelihood too, so that one penalty suits both kinds of target."""
        if isinstance(self._targets, Classes):
            return vote_gradient(images, self._values[rows], self._groups[rows], True, _FLOOR)[0]
        corner = _CORNER * self._variance**0.5
        gradient, variance = vote_gradient(images, self._values[rows], self._groups[rows], False, corner)
        self._variance += 0.1 * (max(variance, _LEAST_DEVIATION**2) - self._variance)
        return gradient / self._variance

    def _held_out_loss(self) -> float:
        queries, images = (self.result().forward(self._features[rows])[0] for rows in (self._held, self._voters))
        table = (-2 * queries) @ images.T
        table += np.einsum("ij,ij->i", images, images)
        table += np.einsum("ij,ij->i", queries, queries)[:, None]
        distances, prior = np.sqrt(np.abs(table, out=table), out=table), self._targets.prior(self._voters)
        return float(
            window_losses(self._targets, self._held, distances, self._voters[None], prior, *zip(_CHECKING_WINDOW))[0]
        )


def vote_gradient(images: Array, values: Array, groups: Array, are_classes: bool, limit: float) -> tuple[Array, float]:
    """The gradient of the loss of `weigh_votes` with respect to every image, and the mean square of its slope."""
    # Copies of the last row fill the vectors, too far away to vote.
    queries, (images, values, groups) = images, (padded(each, LANES) for each in (images, values, groups))
    count, size, batch = len(queries), len(images), Batch(np.einsum("ij,ij->i", images, images), values, groups)
    batch.squares[count:] = 1e30
    pulls, (scratch, totals) = (-2 * queries) @ images.T, np.zeros((2, size), np.float32)
    slopes = weigh_votes(pulls, batch, are_classes, limit, scratch, totals)
    return totals[:count, None] * queries - pulls @ images - (pulls.T @ queries)[:count], slopes
