"""The bins of a histogram that rows fall into."""

from vicinal._kernels.simd import item
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel


@kernel
def place_in_bins(rows: Array, column: int, edges: Array, bins: Array) -> None:
    """Write one column of `bins`. The last bin includes its upper edge. Outside lie -1 and len(edges) - 1."""
    last = len(edges) - 1
    per_length = last / (edges[last] - edges[0])
    for row in range(len(rows)):
        value = rows[row, column]
        # Even edges need no search.
        guess = (value - edges[0]) * per_length
        place = int(guess) if 0 <= guess < last else 0
        if not item(edges, place) <= value < item(edges, place + 1):
            place, size = 0, last + 1
            while size > 1:
                place += (size >> 1) * (item(edges, place + (size >> 1)) <= value)
                size -= size >> 1
            place -= (value < edges[0]) + (value == edges[last])
        bins[row, column] = place
