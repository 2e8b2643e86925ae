"""What the training rows vote for, kept so that more rows can follow at a cost in proportion to their number.

A record never changes, and `extended` makes another. What it hands to the kernels is, bit for bit, what `ballots`
makes of all the rows at once.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.learning.votes import Ballots, Floats, Integers, Targets
from vicinal._kernels.search.changes import split_alike
from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.classify import ballots
from vicinal.search import Duplicates, Index

_NO_GROUPS = np.empty(0, np.int64)


class _Parts:
    """Columns as `split_exactly` splits them. More rows go in the same units, for as long as it would choose those."""

    def __init__(self, lines: Growing, offsets: Integers, grid: tuple[Floats, Floats] | None = None) -> None:
        self.lines, self.offsets, self._grid = lines, offsets, grid

    def extended(self, columns: Floats) -> "_Parts | None":
        old = self.lines.values
        if (len(old) + len(columns)).bit_length() != len(old).bit_length():
            return None
        if self._grid is None:
            largest = [float(np.abs(part).max()) for part in old.T]
            units = np.array([ballots.unit_of_part(each, len(old)) for each in largest])
            self._grid = units, np.ldexp(np.sign(largest), np.frexp(largest)[1])
        lines = np.empty((len(columns), old.shape[1]))
        fits = split_alike(columns, self.offsets, *self._grid, lines)
        return _Parts(self.lines.extended(lines), self.offsets, self._grid) if fits else None


class Weights(NamedTuple):
    """The rows' weights as they were given, or None if all are 1."""

    n_rows: int
    given: Growing | None
    largest: float

    @classmethod
    def of(cls, n_rows: int, weights: Floats | None) -> "Weights":
        return cls(n_rows, None, 1.0) if weights is None else cls(n_rows, Growing(weights.copy()), float(weights.max()))

    @property
    def values(self) -> Floats | None:
        return None if self.given is None else self.given.values

    @property
    def shift(self) -> int:
        return 1 - math.frexp(self.largest)[1]

    def extended(self, n_rows: int, weights: Floats | None) -> "Weights":
        if weights is None and self.given is None:
            return Weights(self.n_rows + n_rows, None, 1.0)
        more, given = np.ones(n_rows) if weights is None else weights, self.given or Growing(np.ones(self.n_rows))
        return Weights(self.n_rows + n_rows, given.extended(more), max(self.largest, float(more.max())))

    def scaled(self, first: int = 0) -> Floats | None:
        """From a row on, scaled so that no sum of them overflows."""
        return None if self.given is None else np.ldexp(self.given.values[first:], self.shift)


class _Made(NamedTuple):
    """Votes that were made for some of the rows, in some grouping."""

    weights: Weights
    copies: Duplicates | None
    votes: Any
    parts: _Parts | None = None


class _Record:
    def __init__(self, weights: Weights, made: _Made | None) -> None:
        self.weights, self._made = weights, made

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": None}

    def _votes(self, index: Index, make: Callable[[], _Made], extend: Callable[[_Made], _Made | None]) -> Any:
        """The votes of all rows in the index's grouping: as they were last made, extended from those, or made anew."""
        made, weights = self._made, self.weights
        if made and made.weights is weights and made.copies is index.copies:
            return made.votes
        is_alike = made and (made.weights.shift, made.weights.given is None) == (weights.shift, weights.given is None)
        made = extend(made) if made and is_alike and made.copies is None and index.copies is None else None
        self._made = made = made or make()
        return made.votes


class Labels(_Record):
    """For each output its classes, each row's position among them, and the priors."""

    def __init__(
        self,
        classes: Sequence[Array],
        codes: Sequence[Growing],
        priors: Sequence[Floats | None],
        weights: Weights,
        made: _Made | None = None,
    ) -> None:
        super().__init__(weights, made)
        self.classes, self.codes, self.priors = classes, codes, priors

    def with_classes(self, classes: Sequence[Array], priors: Sequence[Floats | None]) -> "Labels":
        """`classes` must include the present ones."""
        codes, made = list(self.codes), self._made
        for at, (old, new) in enumerate(zip(self.classes, classes, strict=True)):
            if len(new) > len(old):
                codes[at], made = Growing(new.searchsorted(old).astype(np.int32)[codes[at].values]), None
            if (priors[at] is None) != (self.priors[at] is None):
                made = None
        return Labels(classes, codes, priors, self.weights, made)

    def extended(self, codes: Sequence[Array], weights: Floats | None) -> "Labels":
        """With more rows, given their positions among the classes of each output."""
        all_codes, all_weights = (
            list(map(Growing.extended, self.codes, codes)),
            self.weights.extended(len(codes[0]), weights),
        )
        return Labels(self.classes, all_codes, self.priors, all_weights, self._made)

    def ballots(self, index: Index, leaves_out: bool) -> list[Ballots]:
        """One for each output. Every new row changes the factors for leave-one-out, so they are made on demand."""

        def make() -> _Made:
            weights = self.weights.scaled()
            outputs = [
                ballots.make_ballots(codes.values, len(classes), weights, priors, index.copies)
                for classes, codes, priors in zip(self.classes, self.codes, self.priors, strict=True)
            ]
            amounts = outputs[0].amounts
            parts = None if weights is None else _Parts(Growing(amounts), np.array([0, amounts.shape[1]]))
            return _Made(self.weights, index.copies, (outputs, None), parts)

        outputs, sizes = self._votes(index, make, self._extend)
        if leaves_out and sizes is not None and any(priors is not None for priors in self.priors):
            self._made = made = make()
            return made.votes[0]
        return outputs

    def _extend(self, made: _Made) -> _Made | None:
        first, parts, (_, known_sizes) = made.weights.n_rows, made.parts, made.votes
        if parts and (weights := self.weights.scaled(first)) is not None:
            parts = parts.extended(weights.reshape(-1, 1))
            if parts is None:
                return None
        amounts, outputs, all_sizes = parts.lines.values if parts else np.ones((1, 1)), [], []
        for at, (classes, codes, priors) in enumerate(zip(self.classes, self.codes, self.priors, strict=True)):
            factors, sizes = np.ones(len(classes)), None
            if priors is not None:
                start = 0 if known_sizes is None else first
                lines = amounts[start:] if parts else np.ones((len(codes.values) - start, 1))
                sizes = ballots.sum_by(codes.values[start:], lines, len(classes))
                sizes += 0 if known_sizes is None else known_sizes[at]
                factors = ballots.vote_factors(priors, sizes)
            outputs.append(Ballots(codes.values, amounts, _NO_GROUPS, factors, len(classes)))
            all_sizes.append(sizes)
        return _Made(self.weights, None, (outputs, all_sizes), parts)


class Responses(_Record):
    """The rows' targets, of one dimension or two."""

    def __init__(self, y: Growing, weights: Weights, made: _Made | None = None) -> None:
        super().__init__(weights, made)
        self.y = y

    def extended(self, y: Floats, weights: Floats | None) -> "Responses":
        return Responses(self.y.extended(y), self.weights.extended(len(y), weights), self._made)

    def targets(self, index: Index) -> tuple[Targets, Floats]:
        """As from `make_targets`."""

        def make() -> _Made:
            targets, scales = ballots.make_targets(self._columns(0), self.weights.scaled(), index.copies)
            parts = _Parts(Growing(targets.amounts), targets.part_offsets)
            return _Made(self.weights, index.copies, (targets, scales), parts)

        return self._votes(index, make, self._extend)

    def _extend(self, made: _Made) -> _Made | None:
        first, (_, scales) = made.weights.n_rows, made.votes
        y, weights = self._columns(first), self.weights.scaled(first)
        if not made.parts or np.abs(y).max() > ballots.HUGE_TARGET:
            return None
        columns = np.ones((len(y), 1 + y.shape[1]))
        np.divide(y, scales, out=columns[:, 1:])
        parts = made.parts.extended(columns if weights is None else columns * weights[:, None])
        if not parts:
            return None
        return _Made(
            self.weights, None, (Targets(parts.lines.values, parts.offsets, len(self.y.values)), scales), parts
        )

    def _columns(self, first: int) -> Floats:
        y = self.y.values[first:]
        return y.reshape(len(y), -1)
