"""Labelled rows, and their *sites*: the distinct points among them."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vicinal._kernels.learning.margins import fingerprint
from vicinal._kernels.learning.shadows import MIXED
from vicinal._runtime.arrays import Array, frozen
from vicinal.search import Index


@dataclass(frozen=True)
class TrainingSet:
    rows: Array
    labels: Array  # Positions in the list of classes.
    metric: str = "euclidean"
    n_jobs: int | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, chosen: Array) -> Self:
        return replace(self, rows=self.rows.take(chosen, axis=0), labels=self.labels[chosen])

    def index(self, chosen: Array | None = None, k: int = 1) -> Index:
        """An index of some rows, or of all."""
        rows = self.rows if chosen is None else self.rows.take(chosen, axis=0)
        return Index(rows, self.metric, n_jobs=self.n_jobs, expected_k=k)


class Sites(NamedTuple):
    """The rows in an order that depends only on their values and labels, so that twins lie together."""

    order: Array
    site_starts: Array  # Where in `order` each site starts.
    run_starts: Array  # Where each run of twins with one label starts.

    def site_of_rows(self) -> Array:
        sites = np.empty_like(self.order)
        sites[self.order] = np.repeat(np.arange(len(self.site_starts)), self.sizes(self.site_starts))
        return sites

    def sizes(self, starts: Array) -> Array:
        return np.diff(starts, append=len(self.order))

    def common_labels(self, labels: Array) -> Array:
        """The class of each site, or MIXED where twins conflict."""
        first = labels[self.order[self.site_starts]]
        last = labels[self.order[self.site_starts + self.sizes(self.site_starts) - 1]]
        return np.where(first == last, first, MIXED)

    def spokesmen(self, labels: Array, class_sizes: Array) -> Array:
        """For each site, the first row of its most frequent class. A tie goes to the class with fewer rows in all."""
        firsts = self.order[self.run_starts]
        if len(self.run_starts) == len(self.site_starts):
            return firsts
        sites = np.searchsorted(self.site_starts, self.run_starts, "right")
        ranked = np.lexsort((class_sizes[labels[firsts]], -self.sizes(self.run_starts), sites))
        return firsts[ranked[run_starts(sites)]]


def find_sites(training: TrainingSet) -> Sites:
    # Big-endian bytes sort much as the numbers do, which keeps near rows near in memory. Adding 0 turns -0 into 0.
    point_type = np.dtype((np.void, training.rows.shape[1] * training.rows.itemsize))
    points = (training.rows + 0.0).astype(training.rows.dtype.newbyteorder(">")).view(point_type).ravel()
    by_label = np.argsort(training.labels, kind="stable")
    order = by_label[np.argsort(points[by_label], kind="stable")]
    points, labels = points[order], training.labels[order]
    is_new = np.append(True, points[1:] != points[:-1])
    return Sites(order, np.flatnonzero(is_new), np.flatnonzero(is_new | np.append(True, labels[1:] != labels[:-1])))


def ascending_spokesmen(training: TrainingSet) -> Array:
    """The sites' spokesmen in the order of the rows. Only rows that share a fingerprint need sorting into sites."""
    width, prints = training.rows.shape[1], np.empty(len(training))
    fingerprint(frozen(training.rows), np.sin(np.arange(1, width + 1)) / width, prints)
    order = np.argsort(prints)
    repeats = np.flatnonzero(prints[order[1:]] == prints[order[:-1]])
    is_spokesman = np.ones(len(training), bool)
    if len(repeats):
        is_spokesman[order[repeats]] = is_spokesman[order[repeats + 1]] = False
        suspects = np.flatnonzero(~is_spokesman)
        twins = training.subset(suspects)
        is_spokesman[suspects[find_sites(twins).spokesmen(twins.labels, np.bincount(training.labels))]] = True
    return np.flatnonzero(is_spokesman)


def run_starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
