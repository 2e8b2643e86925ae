"""The search tree, with what a sum needs to know about the rows in each box."""

import numpy as np

from vicinal._kernels.density.window_sums import WeightedTree
from vicinal._kernels.search.build_tree import FAN, LEAF, Splits
from vicinal._kernels.search.norms import EUCLIDEAN
from vicinal._runtime.arrays import Array, frozen
from vicinal.search.tree import grow, spatial_order


def build(
    points: Array, weights: Array | None, stretches: Array | None, with_moments: bool, n_jobs: int | None
) -> tuple[WeightedTree, Splits]:
    order, splits = spatial_order(frozen(points), n_jobs)
    tree = grow(EUCLIDEAN, frozen(points), order, n_jobs)
    slot_weights = np.ones(len(order)) if weights is None else weights[order]
    slot_weights[len(points) :] = 0
    masses = _gathered(np.add, slot_weights, tree.levels, 0.0)
    slot_stretches, ranges, moments = np.empty(0), np.empty((0, 2, FAN)), np.empty((0, 0, FAN))
    if stretches is not None:
        slot_stretches = stretches[order]
        least = _gathered(np.minimum, slot_stretches, tree.levels, np.inf)
        ranges = np.stack([least, _gathered(np.maximum, slot_stretches, tree.levels, 0.0)], axis=1)
    squares = np.empty(0) if with_moments else np.einsum("ij,ij->i", points, points)[order]
    extras = slot_stretches, ranges, moments, squares
    weighted = WeightedTree(tree.leaves, tree.boxes, tree.levels, masses, slot_weights, *extras)
    if with_moments:
        with np.errstate(invalid="ignore", over="ignore"):  # missing children have infinite corners
            weighted = weighted._replace(moments=_moments(weighted))
    return weighted, splits


def _in_nodes(values: Array, filler: float) -> Array:
    """Values of shape [child, ...] as [node, ..., child of the node]."""
    padded = np.concatenate([values, np.full((-len(values) % FAN, *values.shape[1:]), filler)])
    return np.moveaxis(padded.reshape(-1, FAN, *values.shape[1:]), 1, -1)


def _gathered(combine: np.ufunc, by_slot: Array, levels: Array, filler: float) -> Array:
    layers = [by_slot.reshape(-1, LEAF)]
    for _ in levels:
        layers.append(_in_nodes(combine.reduce(layers[-1], axis=1), filler))
    return np.concatenate(layers[1:])


def _moments(tree: WeightedTree) -> Array:
    """Centroids are measured from the boxes' corners, so that data far from the origin loses no digits."""
    width, layers = tree.boxes.shape[1], []
    corners, weights = tree.leaves.reshape(-1, width, LEAF), tree.weights.reshape(-1, LEAF)
    inner = np.zeros((1, width + 1, 1))
    for first, count in tree.levels:
        offsets = np.nan_to_num(corners - corners.min(axis=2, keepdims=True), copy=False, posinf=0.0)
        offsets += inner[:, :width]
        shares = weights / weights.sum(axis=1, keepdims=True)
        centroids = np.einsum("ijk,ik->ij", offsets, shares)
        offsets -= centroids[:, :, None]
        variances = np.einsum("ijk,ijk,ik->i", offsets, offsets, shares) + (inner[:, width] * shares).sum(axis=1)
        layers.append(inner := _in_nodes(np.column_stack([centroids, variances]), 0.0))
        nodes = slice(first, first + -(-count // FAN))
        corners, weights = tree.boxes[nodes, :, 0], tree.masses[nodes]
    return np.ascontiguousarray(np.concatenate(layers))
