"""The start of Hart's rule: while few rows are kept, meeting them all in float32 is quicker than any index."""

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._data.validation import largest_magnitude
from vicinal._kernels.learning.condensing import Cells, Ruler
from vicinal._kernels.learning.margins import BLOCK, Margins, keep_wrong, round_rows
from vicinal._runtime.arrays import aligned, round_up, spans, unit_for

# In few columns, trees keep the time near linear. They repay their building from some thousands of rows on.
_NARROW, _FEW_ROWS = 8, 5000
# Costs for one row, in columns of a rounded distance: its searches, their part for each column, what a rounded distance
# takes besides its columns, and each column of an exact one.
_SEARCHES, _SEARCHES_PER_COLUMN, _PAIR, _EXACT = 200_000, 2000, 4, 16
_WORK_PER_CALL = 1 << 30


def screened_passes(cells: Cells, ruler: Ruler) -> int | None:
    """Apply Hart's rule in Euclidean space. Return None if it has ended, or else the row from which to go on."""
    (size, width), peak = ruler.rows.shape, largest_magnitude(ruler.rows, "X")
    # At extreme scales, even exact distances tie by overflow or underflow.
    if (width <= _NARROW and size > _FEW_ROWS) or not 1e-200 < peak < 1e200:
        return 0
    margins, budget = _margins(cells, ruler, peak), _SEARCHES + _SEARCHES_PER_COLUMN * width
    count, before = 0, -1
    while count > before:
        before = count
        for rows in spans(size, _WORK_PER_CALL // budget + 1):
            count = keep_wrong(margins, cells, ruler, rows.start, rows.stop, count)
            if (count + _EXACT * margins.measured[rows].sum() / (rows.stop - rows.start)) * (width + _PAIR) > budget:
                return rows.stop
    return None


def _margins(cells: Cells, ruler: Ruler, peak: float) -> Margins:
    size, width = ruler.rows.shape
    room, sample = round_up(size, BLOCK), np.sort(sample_of(ruler.rows, 15), axis=0)
    blocks, sizes = aligned((room // BLOCK, width, BLOCK), np.float32), np.empty(room, np.float32)
    # The largest squares come near the top of float32's range, which leaves the most room for small ones.
    round_rows(ruler.rows, sample[len(sample) // 2].astype(np.float64), unit_for(peak) * 2.0**40, blocks, sizes)
    labels = np.zeros(room, np.int32)
    labels[:size] = cells.labels
    friends, enemies = np.full((2, room), np.inf, np.float32)
    kept, kept_points = np.empty(size, np.int64), np.empty((size, width), np.float32)
    screened, measured = np.zeros(len(blocks), np.int64), np.zeros(size, np.int64)
    return Margins(blocks, labels, sizes, friends, enemies, kept, kept_points, screened, measured)
