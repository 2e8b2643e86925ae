"""A *tile* is four queries that share each load of a block. A screen writes down their keys to a panel's rows."""

from typing import Any, NamedTuple

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd import Lanes, item, load_like, store
from vicinal._kernels.simd.marks import lane_count, store_bits
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline

# The most rows in a panel, and the distance between the keys of a tile's members to them.
PANEL = 512
PITCH = PANEL + 48
# Slots whose marks make one element.
RUN = 16
RUNS = PANEL // RUN

Tile = tuple[int, int, int, int]


class TileKeys(NamedTuple):
    keys: Array  # a row of PITCH for each member, and one more
    marks: Array  # a row of PANEL bits for each member, set where the key may be in reach


@inline
def write_keys(out: TileKeys, member: int, slot: int, keys: Lanes, limit: float) -> None:
    store(out.keys, member * PITCH + slot, keys)
    store_bits(out.marks, member * PANEL + slot, keys <= limit)


@inline
def add_columns(
    norm: Norm, blocks: Array, at: int, points: Array, starts: Tile, columns: Any, span: range, keys: Any
) -> Any:
    """The keys of a tile to the block at `at`, which is as wide as they are, with the terms of some more columns."""
    a, b, c, d = norm.resumed(keys[0]), norm.resumed(keys[1]), norm.resumed(keys[2]), norm.resumed(keys[3])
    for position in span:
        column = position if columns is None else item(columns, position)
        x = load_like(blocks, at + column * lane_count(a), 1, a)
        a, b = norm.add(a, x, item(points, starts[0] + column)), norm.add(b, x, item(points, starts[1] + column))
        c, d = norm.add(c, x, item(points, starts[2] + column)), norm.add(d, x, item(points, starts[3] + column))
    return norm.settled(keys[0], a), norm.settled(keys[1], b), norm.settled(keys[2], c), norm.settled(keys[3], d)
