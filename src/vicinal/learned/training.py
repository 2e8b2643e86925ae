"""A network for each fold, trained so that the rows of a batch predict each other by their vote.

The folds advance together. Each keeps its weights from the round at which the *other* folds did best on their own
held-out rows, so a fold's held-out score is not the best of many.
"""

from operator import methodcaller

import numpy as np

from vicinal._kernels.learning.descent import HIDDEN, Activations, Layers, Problem, State, take_steps
from vicinal._kernels.learning.matrices import COLUMNS, ROWS
from vicinal._kernels.learning.soft_votes import TILE, WIDTH, Batch
from vicinal._runtime.arrays import Array, aligned, padded, round_up, spans
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, map_items, run
from vicinal.learned.batches import Batches, with_every_class
from vicinal.learned.network import Network
from vicinal.learned.screening import gains
from vicinal.learned.targets import Classes, Targets
from vicinal.learned.window import Window, best_without_each, window_losses

# The price of using a feature is this over √rows.
_SPARSITY = 0.3
_ROUND, _PATIENCE, _LEAST_GAIN = 25, 4, 0.002
_CHECKED, _CHECKING_WINDOW = 1_000, Window(1.0, 0.03)
# Steps × features that take under a tenth of a second.
_WORK_PER_CALL = 30_000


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
        rows, self._features, self._targets = np.flatnonzero(~is_held), features, targets
        self._batches = Batches(rows, targets, rng)
        self._held, self._voters = (
            with_every_class(each, targets, _CHECKED) for each in (np.flatnonzero(is_held), rows)
        )
        tags = targets.values.astype(np.float32), groups.astype(np.int32), isinstance(targets, Classes)
        self._problem = Problem(features, gains(features, targets, rows), *tags, _SPARSITY / len(rows) ** 0.5)
        self._state, self._age = new_state(Network.random(features.shape[1], rng)), 0
        self.losses: list[float] = []

    def advance(self, steps: int) -> None:
        descend(self._problem, [self._batches.draw() for _ in range(steps)], self._age, self._state)
        self._age += steps
        self.losses.append(self._held_out_loss())

    def result(self) -> Network:
        factors = self._problem.gains[:, None]
        mean = as_network(self._state.average, len(factors))
        return mean._replace(first=factors * mean.first)

    def _held_out_loss(self) -> float:
        queries, images = map(self.result().forward, (self._features[self._held], self._features[self._voters]))
        table = (-2 * queries) @ images.T
        table += np.einsum("ij,ij->i", images, images)
        table += np.einsum("ij,ij->i", queries, queries)[:, None]
        distances, prior = np.sqrt(np.abs(table, out=table), out=table), self._targets.prior(self._voters)
        return float(
            window_losses(self._targets, self._held, distances, self._voters[None], prior, *zip(_CHECKING_WINDOW))[0]
        )


def descend(problem: Problem, batches: list[Array], age: int, state: State) -> None:
    """Take a step on each batch of rows."""
    counts, width = np.array([len(rows) for rows in batches]), len(state.weights.linear)
    size = round_up(int(counts.max()), COLUMNS)
    filled, line, images = np.array([padded(rows, size) for rows in batches]), (size,), (size, WIDTH)
    scratch = _zeros(images, (WIDTH, size), (TILE, size), line, line, line)
    batch = Batch._make([*_zeros(images, line), np.empty(size, np.int32), *scratch])
    seen = Activations(*_zeros((size, width), (size, HIDDEN), (size, HIDDEN), (WIDTH, HIDDEN)))
    for steps in spans(len(batches), 1 + _WORK_PER_CALL // width):
        checkpoint()
        take_steps(problem, filled[steps], counts[steps], age + steps.start, state, batch, seen)


def new_state(network: Network) -> State:
    first = np.pad(network.first, [(0, -len(network.first) % ROWS), (0, 0)])
    flat = np.concatenate([first[:, :WIDTH], first[:, WIDTH:], network.bias, network.second], axis=None)
    weights, gradient, momenta, squares, average = _zeros(*[flat.shape] * 5)
    weights[:] = average[:] = flat
    return State(_layers(weights), _layers(gradient), momenta, squares, average, np.ones(1))


def as_network(flat: Array, n_features: int) -> Network:
    _, linear, inner, bias, second = _layers(flat)
    return Network(np.hstack([linear, inner])[:n_features], bias.copy(), second.copy())


def _layers(flat: Array) -> Layers:
    width = (len(flat) - HIDDEN * (1 + WIDTH)) // (WIDTH + HIDDEN)
    linear, inner, bias, second = np.split(flat, np.cumsum([width * WIDTH, width * HIDDEN, HIDDEN]))
    return Layers(flat, linear.reshape(-1, WIDTH), inner.reshape(-1, HIDDEN), bias, second.reshape(-1, WIDTH))


def _zeros(*shapes: tuple[int, ...]) -> list[Array]:
    arrays = [aligned(shape, np.float32) for shape in shapes]
    for array in arrays:
        array.fill(0)
    return arrays
