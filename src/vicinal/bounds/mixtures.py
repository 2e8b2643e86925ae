"""Parametric class densities: Gaussians and mixtures of them, put through Bayes' rule.

Every covariance is drawn towards the mean covariance of all components of all classes. That is what lets a class of a
few rows, or a table with many noise columns, have a density at all, and why the classes are fitted together.
"""

from collections.abc import Iterator

import numpy as np

from vicinal._kernels.learning import gaussians
from vicinal._kernels.learning.gaussians import LANES, RUN, Members, Mixtures, Whitened
from vicinal._runtime.arrays import Array, round_up, spans
from vicinal._runtime.threads import checkpoint

_ROUNDS, _DOUBLINGS = 8, 3
# Added to every variance, relative to their mean.
_RIDGE = 1e-3
_WORK_PER_CALL = 1 << 30


def parametric_posteriors(points: Array, labels: Array, queries: Array, n_classes: int) -> Iterator[tuple[str, Array]]:
    """Fit densities of growing freedom to the points, and yield each one's name and its posteriors at the queries."""
    centre, width, present = points.mean(axis=0), points.shape[1], np.flatnonzero(np.bincount(labels))
    unit = np.sqrt(points.var(axis=0).mean()) or 1
    members = _by_class((points - centre) / unit, np.searchsorted(present, labels))
    asked = _in_blocks(np.clip((queries - centre) / unit, -1e9, 1e9), np.arange(len(queries)))

    def posteriors(model: Mixtures) -> Array:
        found = np.zeros((len(queries), n_classes), np.float32)
        found[:, present if len(present) < n_classes else slice(None)] = _classify(model, asked)[: len(queries)]
        return found

    shares = np.ones((len(members.blocks), 2**_DOUBLINGS, LANES), np.float32)
    one_each = np.arange(len(present) + 1)
    yield "Gaussians with one covariance", posteriors(_maximise(members, shares, one_each, 1e9))
    model = _maximise(members, shares, one_each, width + 2)
    yield "Gaussians", posteriors(model)
    yield "naive Bayes", posteriors(model._replace(covariances=model.covariances * np.eye(width)))
    latest = None
    for doubling in range(1, _DOUBLINGS + 1):
        before, model = len(model.counts), _split(model)
        if latest is None or len(model.counts) > before:
            for _ in range(_ROUNDS if len(model.counts) > len(present) else 1):
                checkpoint()
                gaussians.expect(model.firsts, _whitened(model), members, shares)
                model = _maximise(members, shares, model.firsts, 2 * width + 2)
            latest = posteriors(model)
        yield f"mixtures of {2**doubling} Gaussians", latest


def _in_blocks(rows: Array, slots: Array) -> Array:
    """Rows put into slots among zeros, as [block, column, lane]."""
    padded = np.zeros((round_up(slots.max(initial=-1) + 1, LANES), rows.shape[1]), np.float32)
    padded[slots] = rows
    return padded.reshape(-1, LANES, rows.shape[1]).mT.copy()


def _by_class(points: Array, labels: Array) -> Members:
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    firsts = np.append(0, np.cumsum(-(-sizes // LANES)))
    slots = np.arange(len(labels)) + np.repeat(firsts[:-1] * LANES - (sizes.cumsum() - sizes), sizes)
    return Members(firsts, _in_blocks(points[order], slots), _in_blocks(np.ones((len(slots), 1)), slots))


def _whitened(model: Mixtures) -> Whitened:
    out = Whitened(*(np.empty(each.shape, np.float32) for each in (model.covariances, model.means, model.counts)))
    gaussians.whiten(model, _RIDGE, np.empty(model.covariances.shape[1:]), out)
    return out


def _classify(model: Mixtures, blocks: Array) -> Array:
    whitened, n_classes = _whitened(model), len(model.firsts) - 1
    shares, found = (
        np.empty((len(model.counts), LANES), np.float32),
        np.empty((len(blocks), n_classes, LANES), np.float32),
    )
    for piece in spans(len(blocks), _WORK_PER_CALL // (LANES * (model.covariances.size + 32 * len(model.counts))) + 1):
        checkpoint()
        gaussians.classify(model.firsts, whitened, blocks[piece], shares, found[piece])
    return found.mT.reshape(-1, n_classes)


def _maximise(members: Members, shares: Array, firsts: Array, prior_rows: float) -> Mixtures:
    """The M step. `shares` holds the part of each row that each Gaussian of its class accounts for."""
    size, width = firsts[-1], members.blocks.shape[1]
    model = Mixtures(firsts, np.zeros(size), np.zeros((size, width)), np.zeros((size, width, width)))
    gaussians.add_moments(members, shares, np.empty((width, RUN, LANES), np.float32), model)
    _, counts, _, scatters = model
    scatters += scatters.sum(axis=0) * (prior_rows / counts.sum())
    scatters /= (counts + prior_rows)[:, None, None]
    scatters.reshape(size, -1)[:, :: width + 1] += _RIDGE
    return model


def _split(model: Mixtures) -> Mixtures:
    """Halve each Gaussian that has rows enough, across its longest axis."""
    splits = model.counts >= 2 * model.means.shape[1] + 16
    variances, axes = np.linalg.eigh(model.covariances[splits])
    steps = np.zeros_like(model.means)
    steps[splits] = 0.8 * np.sqrt(variances[:, -1:]) * axes[:, :, -1]
    places = np.append(0, np.cumsum(1 + splits))
    covariances = model.covariances - steps[:, :, None] * steps[:, None, :]
    parts = model.counts / (1 + splits), model.means - steps, covariances
    counts, means, covariances = (part.repeat(1 + splits, axis=0) for part in parts)
    means[places[1:][splits] - 1] += 2 * steps[splits]
    return Mixtures(places[model.firsts], counts, means, covariances)
