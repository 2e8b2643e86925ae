"""A network for each fold, trained so that rows of a batch predict each other by their vote.

The folds advance together. Each keeps its weights from the round at which the *other* folds did best on their own
held-out rows, so a fold's held-out score is not the best of many.
"""

import numpy as np

from vicinal._kernels.learning.picking import LANES
from vicinal._kernels.learning.soft_votes import Batch, weigh_votes
from vicinal._runtime.arrays import Array, round_up
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, run
from vicinal.learned.network import Network
from vicinal.learned.targets import Classes, Targets
from vicinal.learned.window import best_without_each
from vicinal.scaling.adam import Adam

_BATCH, _QUERIES = 512, 512
_RATE, _DECAY, _SPARSITY, _AVERAGING = 0.01, 0.02, 0.1, 0.03
_ROUND, _PATIENCE, _LEAST_GAIN = 25, 4, 0.002
_CHECKED, _CHECKING = 1_000, 2_000
# Added to the vote for the own class, so that a wrong label cannot pull without limit; and the corner of Huber's loss.
_FLOOR, _CORNER = 1e-4, 1.0


def train(
    features: Array, targets: Targets, groups: Array, folds: Array, max_steps: int, seed: int, n_jobs: int | None
) -> tuple[list[Network], int]:
    """The network of each fold, and the number of steps taken. The rows are in random order."""
    targets = targets.for_training()
    trainers = [
        _Trainer(features, targets, groups, folds == fold, np.random.default_rng([seed, fold]))
        for fold in range(folds.max() + 1)
    ]
    with single_threaded():
        for done in range(0, max_steps, _ROUND):
            steps = min(_ROUND, max_steps - done)
            run(lambda trainer, steps=steps: trainer.advance(steps), trainers, n_jobs)  # type: ignore[misc]
            curve = np.sum([trainer.losses for trainer in trainers], axis=0)
            if len(curve) > _PATIENCE and curve[-_PATIENCE:].min() >= (1 - _LEAST_GAIN) * curve[:-_PATIENCE].min():
                break
    rounds = best_without_each([np.array(trainer.losses) for trainer in trainers])
    return [trainer.history[at] for trainer, at in zip(trainers, rounds, strict=True)], done + steps


class _Trainer:
    """Adam on the rows outside a fold. What is kept and scored is the running mean of the weights."""

    def __init__(self, features: Array, targets: Targets, groups: Array, is_held: Array, rng: np.random.Generator):
        self._features, self._targets, self._rng = features, targets, rng
        self._values, self._groups = targets.values.astype(np.float32), groups.astype(np.int32)
        self._rows, self._held = np.flatnonzero(~is_held), np.flatnonzero(is_held)[:_CHECKED]
        self._network = Network.random(features.shape[1], rng)
        self._optimisers = [Adam(weights, _RATE) for weights in self._network]
        self._mean, self._age = Network(*map(np.copy, self._network)), 0
        self.history: list[Network] = []
        self.losses: list[float] = []

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            checkpoint()
            self._step()
        self.history.append(Network(*map(np.copy, self._mean)))
        self.losses.append(self._held_out_loss())

    def _step(self) -> None:
        network, rows = self._network, self._rng.choice(self._rows, min(_BATCH, len(self._rows)), replace=False)
        features = self._features.take(rows, axis=0)
        images, hidden = network.forward(features)
        are_classes = isinstance(self._targets, Classes)
        gradient = network.backward(features, hidden, pull(images, self._values[rows], self._groups[rows], are_classes))
        # The group lasso lets a feature fade as a whole.
        lengths = np.sqrt(np.einsum("ij,ij->i", network.first, network.first)) + 1e-6
        gradient.first[:] += network.first * (_SPARSITY / len(self._rows) ** 0.5 / lengths)[:, None]
        self._age += 1
        for optimiser, slope, mean in zip(self._optimisers, gradient, self._mean, strict=True):
            optimiser.values *= 1 - _RATE * _DECAY
            optimiser.descend(slope, 1)
            mean += max(_AVERAGING, 1 / self._age) * (optimiser.values - mean)

    def _held_out_loss(self) -> float:
        voters, targets = self._rows[:_CHECKING], self._targets
        queries, images = (self._mean.forward(self._features[rows])[0] for rows in (self._held, voters))
        table = (-2 * queries) @ images.T
        table += np.einsum("ij,ij->i", images, images)
        table += np.einsum("ij,ij->i", queries, queries)[:, None]
        np.sqrt(np.abs(table, out=table), out=table)
        weights = np.exp(np.maximum(table.min(axis=1, keepdims=True) - table, -50))
        ballots, prior = targets.ballots(self._held, voters[None], targets.prior(voters))
        votes = ((weights * ballots.astype(np.float32)).sum(axis=1) + 0.03 * prior) / (weights.sum(axis=1) + 0.03)
        return float(targets.losses(self._held, votes).sum())


def pull(images: Array, values: Array, groups: Array, are_classes: bool) -> Array:
    """The gradient, with respect to every image, of the mean loss of the first rows under the vote of all."""
    count, size = len(images), round_up(len(images), LANES)
    # Copies of the last row fill the vectors, too far away to vote.
    slots = np.minimum(np.arange(size), count - 1)
    images, queries = images.take(slots, axis=0), images[:_QUERIES]
    batch = Batch(np.einsum("ij,ij->i", images, images), values[slots], groups[slots])
    batch.squares[count:] = 1e30
    pulls, (scratch, totals) = (-2 * queries) @ images.T, np.zeros((2, size), np.float32)
    weigh_votes(pulls, batch, are_classes, _FLOOR if are_classes else _CORNER, scratch, totals)
    gradient = totals[:, None] * images - pulls.T @ queries
    gradient[: len(queries)] -= pulls @ images
    return gradient[:count]
