"""Steps of training for the network x → x·linear + max(x·inner + bias, 0)·second, by Adam on `vote_gradient`."""

import math
from typing import NamedTuple

from vicinal._kernels.learning.matrices import COLUMNS, clear, multiply, multiply_transposed, transpose
from vicinal._kernels.learning.soft_votes import WIDTH, Batch, vote_gradient
from vicinal._kernels.simd import item, lane_sum, load, maximum, store, where
from vicinal._kernels.simd.elementary import square_root
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

HIDDEN = 64
_RATE, _DECAY, _AVERAGING = 0.03, 0.02, 0.015
# How quickly Adam forgets the mean of the gradient, and of its square.
_FORGETTING, _FORGETTING_SQUARES = 0.1, 0.01
# A feature whose weights have the length w costs sparsity · log(1 + _EASING·w) / _EASING. Useless features fade as a
# whole, and those that prove useful are let go.
_EASING = 2
# Added to the vote for the own class, so that a wrong label cannot pull without limit.
_FLOOR = 1e-4
# In standard deviations: of the residuals, the corner of Huber's loss; of the target, the least that they count as.
_CORNER, _LEAST_DEVIATION = 3, 0.02


class Problem(NamedTuple):
    features: Array
    gains: Array  # a factor on each feature
    targets: Array
    groups: Array
    are_classes: bool
    sparsity: float


class Layers(NamedTuple):
    """The other arrays are views of the first. Features are padded with zeros to a multiple of ROWS."""

    flat: Array
    linear: Array
    inner: Array
    bias: Array
    second: Array


class State(NamedTuple):
    weights: Layers
    gradient: Layers
    momenta: Array  # Adam's mean of the gradient
    squares: Array  # and of its square
    average: Array  # the running mean of the weights
    variance: Array  # one number: that of a numeric target's residuals


class Activations(NamedTuple):
    """Scratch, with a line for each row of a batch; and for `second`, transposed."""

    features: Array
    hidden: Array
    pulls: Array  # the gradient at the hidden layer
    second: Array


@kernel
def take_steps(
    problem: Problem, batches: Array, counts: Array, age: int, state: State, batch: Batch, seen: Activations
) -> None:
    """A step on the first `counts` rows of each line of `batches`, after `age` earlier steps."""
    for step in range(len(batches)):
        _gather(problem, batches[step], batch, seen.features)
        _forward(state.weights, seen, batch.images)
        variance = state.variance[0]
        limit = _FLOOR if problem.are_classes else _CORNER * math.sqrt(variance)
        residual = vote_gradient(batch, counts[step], problem.are_classes, limit)
        if not problem.are_classes:  # Numbers are scored by their likelihood too, so that one penalty suits both.
            state.variance[0] += 0.1 * (max(residual, _LEAST_DEVIATION**2) - variance)
            for at in range(0, batch.pulls.size, COLUMNS):
                store(batch.pulls, at, load(batch.pulls, at, COLUMNS) / state.variance[0])
        _backward(state.weights, seen, batch.pulls, state.gradient)
        _penalise(state.weights, problem.sparsity, state.gradient)
        _descend(state, age + step + 1)


@inline
def _gather(problem: Problem, rows: Array, batch: Batch, features: Array) -> None:
    for place in range(len(rows)):
        row = item(rows, place)
        source, line = problem.features[row], features[place]
        for column in range(len(source)):
            line[column] = source[column] * problem.gains[column]
        store(batch.targets, place, item(problem.targets, row))
        store(batch.groups, place, item(problem.groups, row))


@inline
def _forward(weights: Layers, seen: Activations, images: Array) -> None:
    clear(seen.hidden)
    multiply(seen.features, weights.inner, seen.hidden)
    for at in range(0, seen.hidden.size, HIDDEN):
        store(seen.hidden, at, maximum(load(seen.hidden, at, HIDDEN) + load(weights.bias, 0, HIDDEN), 0.0))
    clear(images)
    multiply(seen.features, weights.linear, images)
    multiply(seen.hidden, weights.second, images)


@inline
def _backward(weights: Layers, seen: Activations, pulls: Array, gradient: Layers) -> None:
    clear(gradient.flat)
    clear(seen.pulls)
    transpose(weights.second, seen.second)
    multiply(pulls, seen.second, seen.pulls)
    for at in range(0, seen.pulls.size, HIDDEN):
        passed = where(load(seen.hidden, at, HIDDEN) > 0.0, load(seen.pulls, at, HIDDEN), 0.0)
        store(seen.pulls, at, passed)
        store(gradient.bias, 0, load(gradient.bias, 0, HIDDEN) + passed)
    multiply_transposed(seen.features, pulls, gradient.linear)
    multiply_transposed(seen.features, seen.pulls, gradient.inner)
    multiply_transposed(seen.hidden, pulls, gradient.second)


@inline
def _penalise(weights: Layers, sparsity: float, gradient: Layers) -> None:
    for feature in range(len(weights.linear)):
        linear, inner = load(weights.linear, feature * WIDTH, WIDTH), load(weights.inner, feature * HIDDEN, HIDDEN)
        length = math.sqrt(lane_sum(linear * linear) + lane_sum(inner * inner)) + 1e-6
        slope = sparsity / (length * (1 + _EASING * length))
        store(gradient.linear, feature * WIDTH, load(gradient.linear, feature * WIDTH, WIDTH) + linear * slope)
        store(gradient.inner, feature * HIDDEN, load(gradient.inner, feature * HIDDEN, HIDDEN) + inner * slope)


@inline
def _descend(state: State, age: int) -> None:
    weights, forgetting, averaging = state.weights.flat, max(_FORGETTING_SQUARES, 1 / age), max(_AVERAGING, 1 / age)
    for at in range(0, len(weights), COLUMNS):
        slope, average = load(state.gradient.flat, at, COLUMNS), load(state.average, at, COLUMNS)
        momentum, square = load(state.momenta, at, COLUMNS), load(state.squares, at, COLUMNS)
        # The constant keeps an idle mean from decaying into subnormal numbers, which are very slow.
        momentum += (slope - momentum) * _FORGETTING + 1e-20
        square += (slope * slope - square) * forgetting
        moved = load(weights, at, COLUMNS) * (1 - _RATE * _DECAY) - momentum * _RATE / (square_root(square) + 1e-6)
        store(weights, at, moved)
        store(state.momenta, at, momentum)
        store(state.squares, at, square)
        store(state.average, at, average + (moved - average) * averaging)
