"""The three searches that a tree is asked for, in open space and in a periodic box. Radii include their edge."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._kernels.search.tables import Table
from vicinal._runtime.arrays import Array, spans
from vicinal.search import Index, Neighborhoods
from vicinal.search.lists import entries_for, merged, ranked
from vicinal.search.request import Visitor, checked_radii

# About so many pairs are measured across the walls at a time.
_PAIRS = 1 << 17
# Searching from one image costs as much as measuring this many rows.
_IMAGE = 8


class Open:
    def __init__(self, index: Index) -> None:
        self.index, self.size = index, index.n_rows

    def on_threads(self, n_jobs: int) -> Self:
        other = copy.copy(self)
        other.index = self.index.on_threads(n_jobs)
        return other

    def nearest(self, Q: Array, k: int, bound: float) -> tuple[Array, Array]:
        """Tables that are padded with infinity and the number of rows."""
        if not self.size or bound < 0:
            return np.full((len(Q), k), np.inf), np.full((len(Q), k), self.size)
        is_plain = bound == np.inf and k <= self.size
        return self.index.query(Q, k) if is_plain else self.index.query_within(Q, k, bound)

    def visit(self, Q: Array | None, radius: Array | float, visit: Visitor) -> None:
        """Hand over each query's list once, perhaps from several threads. Without Q, the rows are the queries."""
        self.index.visit_within(Q, radius, visit, as_rows=True)

    def lists(self, Q: Array, radius: float) -> tuple[Array, Array, Array]:
        return self.index.query_radius(Q, radius)

    def counts(self, Q: Array, radius: Array | float) -> Array:
        return self.index.count_radius(Q, radius)


class Periodic(Open):
    """A query whose ball crosses a wall also searches from its *images*, a box's length beyond the opposite walls.

    In each column only the nearer wall matters. Images are rounded, so they search a little further, and what they
    find is measured again from the query itself. A column whose length is 0 has no walls.
    """

    def __init__(self, index: Index, rows: Array, box: Array, p: float) -> None:
        super().__init__(index)
        self._rows, self._p, self._walled = rows, p, np.flatnonzero(box).tolist()
        self._box = np.where(box > 0, box, np.inf)
        self._slack = 4 * len(box) * float(np.spacing(box.max()))

    def nearest(self, Q: Array, k: int, bound: float) -> tuple[Array, Array]:
        distances, rows = super().nearest(Q := self._wrapped(Q), k, bound)
        radii = np.minimum(distances[:, -1], bound)
        _, outer, crowded = self._divided(Q, radii)
        for found in self._with_all_rows(Q, crowded, np.full(len(Q), bound), k):
            Table(distances, rows)(found)
        for some in self._in_parts(Q, radii, outer, k):
            owners, images = self._images(Q[some], radii[some])
            far = self.index.query_within(images, k, self._reach(radii[some])[owners])[1]
            owners, listed = np.append(np.arange(len(some)), owners).repeat(k), np.append(rows[some], far)
            is_row = listed < len(self._rows)
            found = self._measured(Q, some, owners[is_row], listed[is_row], np.full(len(some), bound), k)
            Table(distances, rows)(found)
        return distances, rows

    def visit(self, Q: Array | None, radius: Array | float, visit: Visitor) -> None:
        Q = self._rows if Q is None else self._wrapped(Q)
        radii = checked_radii(radius, len(Q))
        inner, outer, crowded = self._divided(Q, radii)
        for found in self._with_all_rows(Q, crowded, radii, 0):
            visit(found)
        super().visit(Q[inner], radii[inner], lambda found: visit(found._replace(queries=inner[found.queries])))
        probes = sample_of(outer, 64) if len(outer) else outer
        length = int(super().counts(Q[probes], radii[probes]).max(initial=0)) + 1
        for some in self._in_parts(Q, radii, outer, length):
            owners, images = self._images(Q[some], radii[some])
            owners, images = np.append(np.arange(len(some)), owners), np.vstack([Q[some], images])
            _, rows, offsets = self.index.query_radius(images, self._reach(radii[some])[owners])
            visit(self._measured(Q, some, owners.repeat(np.diff(offsets)), rows, radii[some], 0))

    def lists(self, Q: Array, radius: float) -> tuple[Array, Array, Array]:
        parts: list[Neighborhoods] = []
        self.visit(Q, radius, parts.append)
        found = merged(parts, len(Q), 0)
        return found.distances, found.rows, found.offsets

    def counts(self, Q: Array, radius: Array | float) -> Array:
        """Within half of the box, no row is near two images. So their counts add up, unless a row lies at an edge."""
        Q, radii = self._wrapped(Q), checked_radii(radius, len(Q))
        counts, (inner, outer, _) = super().counts(Q, radii), self._divided(Q, radii)
        is_open = radii < self._reach(self._lengths(self._box[None] / 2))
        counts[~is_open], is_open[inner] = len(self._rows), False
        for some in self._in_parts(Q, radii, outer[self._reach(radii[outer]) < self._box.min() / 2], 1):
            owners, images = self._images(Q[some], radii[some])
            reach = self._reach(radii[some])[owners]
            most, within = super().counts(images, reach), 2 * radii[some][owners] - reach
            least = super().counts(images, np.maximum(within, 0)) * (within >= 0)
            counts[some] += np.bincount(owners, most, len(some)).astype(np.int64)
            is_open[some] = np.bincount(owners, most - least, len(some)) > 0
        rest = np.flatnonzero(is_open)
        self.visit(Q[rest], radii[rest], lambda found: counts.put(rest[found.queries], np.diff(found.offsets)))
        return counts

    def _wrapped(self, Q: Array) -> Array:
        if not len(Q) or (Q.min() >= 0 and Q.max() < self._box.min()):
            return Q
        wrapped, box = Q.copy(), self._box[self._walled]
        wrapped[:, self._walled] = Q[:, self._walled] % box % box  # a tiny negative number first rounds to the length
        return wrapped

    def _reach(self, radii: Array) -> Array:
        return radii * (1 + 1e-12) + self._slack

    def _gaps(self, Q: Array, column: int) -> Array:
        return np.minimum(Q[:, column], self._box[column] - Q[:, column])

    def _n_images(self, Q: Array, radii: Array) -> Array:
        """At most how many there are, with the query itself."""
        reach = self._reach(radii)
        n_walls = np.sum([self._gaps(Q, column) <= reach for column in self._walled], axis=0)
        return np.ldexp(1.0, np.minimum(n_walls, 60))

    def _divided(self, Q: Array, radii: Array) -> tuple[Array, Array, Array]:
        """The queries that cross no wall, those that do, and those with so many images that all rows are quicker."""
        n_images, most = self._n_images(Q, radii), max(len(self._rows) / _IMAGE, 8)
        is_inner, is_crowded = n_images == 1, n_images > most
        return np.flatnonzero(is_inner), np.flatnonzero(~is_inner & ~is_crowded), np.flatnonzero(is_crowded)

    def _with_all_rows(self, Q: Array, numbers: Array, radii: Array, k: int) -> Iterator[Neighborhoods]:
        size = len(self._rows)
        for span in spans(len(numbers), _PAIRS // (size + 1) + 1):
            some = numbers[span]
            yield self._measured(Q, some, *np.divmod(np.arange(len(some) * size), size), radii[some], k)

    def _in_parts(self, Q: Array, radii: Array, numbers: Array, length: int) -> Iterator[Array]:
        """Some of the queries at a time, given the length of a list."""
        parts = (self._n_images(Q[numbers], radii[numbers]) * length).cumsum() // _PAIRS
        return filter(len, np.split(numbers, np.flatnonzero(np.diff(parts)) + 1))

    def _images(self, Q: Array, radii: Array) -> tuple[Array, Array]:
        """The images that are within reach of the box, and the query of each."""
        owners, images, used, reach = np.arange(len(Q)), Q, np.zeros(len(Q)), self._reach(radii)
        for column in self._walled:
            with np.errstate(over="ignore"):
                more = used + (self._gaps(images, column) / reach[owners]) ** self._p
            moved, length = images[is_near := more <= 1], self._box[column]
            moved[:, column] += np.where(moved[:, column] < length / 2, length, -length)
            owners, images = np.append(owners, owners[is_near]), np.vstack([images, moved])
            used = np.append(used, more[is_near])
        return owners[len(Q) :], images[len(Q) :]

    def _measured(self, Q: Array, some: Array, owners: Array, rows: Array, radii: Array, k: int) -> Neighborhoods:
        """The lists of some queries, from pairs that may repeat. `owners` are places in `some`."""
        pairs = np.sort(owners << 32 | rows)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        owners, listed = pairs >> 32, entries_for(len(pairs))
        listed.rows[: len(pairs)] = rows = pairs & 0xFFFFFFFF
        steps = np.abs(Q[some].take(owners, 0) - self._rows.take(rows, 0))
        listed.distances[: len(pairs)] = self._lengths(np.minimum(steps, self._box - steps))
        return ranked(some, owners.searchsorted(np.arange(len(some) + 1)), listed, np.array(radii), k)

    def _lengths(self, steps: Array) -> Array:
        """The same bits as the index gives, which takes over where NumPy's powers would differ or leave the range."""
        with np.errstate(over="ignore"):
            lengths = np.linalg.norm(steps, self._p, axis=1)
        odd = np.flatnonzero((lengths < 1e-140) | (lengths == np.inf) | (self._p not in (1, 2, np.inf)))
        if len(odd := odd[steps[odd].any(axis=1) & np.isfinite(steps[odd]).all(axis=1)]):
            lengths[odd] = Index(np.zeros_like(steps[:1]), "minkowski", p=self._p).query(steps[odd])[0][:, 0]
        return lengths
