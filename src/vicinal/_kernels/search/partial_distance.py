"""Partial distance: no term is negative, so a key over some of the columns is a lower bound on the whole."""

from typing import Any, NamedTuple

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.tiles import RUN, Tile, TileKeys, add_columns, write_keys
from vicinal._kernels.simd import bits, spread
from vicinal._kernels.simd.methods import with_methods
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array


@with_methods
class FloatScreen(NamedTuple):
    """Keys from floating-point blocks, by partial distance: a tile stops as soon as all its rows are out of reach."""

    norm: Norm
    blocks: Array
    columns: Array  # in the order in which to add them
    stretch: int

    def aim(self, batch: Any, query: int, cell: int) -> None:
        """Nothing here depends on the cell."""

    def fill(self, batch: Any, tile: Tile, limits: Any, first: int, count: int, out: TileKeys) -> None:
        """Write each member's keys to `count` slots, or lower ones that are still above its limit."""
        width = batch.points.shape[1]
        starts = tile[0] * width, tile[1] * width, tile[2] * width, tile[3] * width
        zero, norm, stretch = spread(out.keys, 0, BLOCK), self.norm, min(self.stretch, self.norm.longest_stretch())
        for slot in range(0, count, BLOCK):
            totals, done, alive = (zero, zero, zero, zero), 0, 1
            while done < width and alive:
                span = range(done, min(done + stretch, width))
                totals = add_columns(
                    norm, self.blocks, (first + slot) * width, batch.points, starts, self.columns, span, totals
                )
                done += stretch
                if done < width:
                    alive = bits(totals[0] <= limits[0]) | bits(totals[1] <= limits[1])
                    alive |= bits(totals[2] <= limits[2]) | bits(totals[3] <= limits[3])
            write_keys(out, 0, slot, totals[0], limits[0])
            write_keys(out, 1, slot, totals[1], limits[1])
            write_keys(out, 2, slot, totals[2], limits[2])
            write_keys(out, 3, slot, totals[3], limits[3])

    def budget(self) -> int:
        """Terms that take some tens of milliseconds at most, even if they are powers."""
        return 100_000_000

    def errors_from(self, slot: int) -> Any:
        return spread(self.blocks, 0, RUN)

    def key_limits(self, errors: Any, reach: float) -> Any:
        return self.norm.key(reach)
