"""The scan along principal axes, and its way out for the queries that those axes cannot serve.

A query far from the axes is about equally far from all rows, and its projection rules none of them out.
"""

from collections.abc import Iterator

from vicinal._data.sampling import sample_of
from vicinal._data.validation import as_rows
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal.metrics.products import Products
from vicinal.search.engine import Request
from vicinal.search.scan import ScanEngine
from vicinal.search.space import Space
from vicinal.search.sweep import Guess

# Measuring this share of the rows costs as much as screening all of them in all columns.
_BREAK_EVEN = 1 / 16
# Coding the rows in all columns costs as much as measuring each of them this many times.
_CODING = 8
_SAMPLE = 128


class ProjectedEngine(ScanEngine):
    def __init__(
        self, whole: Space, axes: Array, rows: Array, cells: int, n_jobs: int | None, borrows: bool = False
    ) -> None:
        super().__init__(whole.projected(axes), rows, cells, True, n_jobs, borrows=borrows)
        self._sample = Products(self.space.points(sample_of(rows, _SAMPLE)), whole.norm)
        self._whole_space, self._wasted = whole, 0.0
        self._whole: ScanEngine | None = None

    def single_search(self, k: int) -> None:
        """Every query takes two sweeps."""

    def search(self, request: Request, guess: Guess = Guess.BOLD) -> Iterator[Neighborhoods]:
        if not request.k or guess is Guess.NONE:
            shares = self._shares_in_reach(request)
            far = shares > _BREAK_EVEN
            # Counts are written in place, so their requests cannot be divided.
            if request.counts is not None:
                far[:] = shares.mean() > _BREAK_EVEN
            if far.any() and (whole := self._whole_engine(float(shares[far].sum()))):
                yield from whole.search(request if far.all() else request.part(far))
                if far.all():
                    return
                request = request.part(~far)
        yield from super().search(request, guess)

    def _shares_in_reach(self, request: Request) -> Array:
        points, slack = self.space.queries(request.rows)
        lengths = self.space.norm.length(self._sample.keys(points))
        return (lengths <= self.space.reach(request.radii, slack)[:, None]).mean(axis=1)

    def _whole_engine(self, wasted: float) -> ScanEngine | None:
        """A scan of all columns, once it would have paid for itself. Two threads may harmlessly both make it."""
        self._wasted += wasted
        if self._whole is None and self._wasted > _CODING:
            kept = self.rows.values.reshape(self.size, -1)
            self._whole = ScanEngine(self._whole_space, as_rows(kept, "X"), 1, True, 1, kept)
        return self._whole
