"""The shortlists of all of a scan's own rows, from one pass over half of the pairs."""

import time
from typing import TYPE_CHECKING

import numpy as np

from vicinal._kernels.search.codes import ByteScreen, Codes
from vicinal._kernels.search.round_robin import BLOCKED, FINISHED, TILE_MAIL, Mail, Tournament, aim_all, play
from vicinal._kernels.search.shortlists import HEADROOM, Shortlists
from vicinal._kernels.search.tiles import PANEL
from vicinal._runtime.arrays import frozen
from vicinal._runtime.threads import checkpoint, run_in_pieces, run_together, thread_count
from vicinal.search.engine import pairs_for
from vicinal.search.request import Request
from vicinal.search.sweep import codes_for, likely_ranks, shortlists_for, tile_keys_for, unaimed

if TYPE_CHECKING:
    from vicinal.search.scan import ScanEngine

# The lists may take this many bytes, or else four times as many as the rows.
_WORKSPACE = 1 << 28
# Terms that each row must be spared for each of its neighbours, to repay listing them one at a time.
_WORTH_A_NEIGHBOR = 6000
# Entries that wait for each row, on average, before a group's are delivered.
_MAIL = 16


def own_shortlists(engine: "ScanEngine", request: Request) -> Shortlists | None:
    """By slot, for an engine of one cell. None if that would not pay, or take too much memory."""
    screen, space, size, k = engine.screen, engine.space, engine.size, request.k
    if not (isinstance(screen, ByteScreen) and space.metric.is_symmetric and k and request.radii is None):
        return None
    capacity = 3 * k + min(space.width // 4, 256) + 24 + HEADROOM
    is_small = size * (12 * capacity + 24 * _MAIL + space.width) <= max(_WORKSPACE, 4 * engine.rows.values.nbytes)
    if space.is_projected or not is_small or size * (space.width + 16) < _WORTH_A_NEIGHBOR * (k + 12):
        return None

    lists, codes = shortlists_for(engine, np.empty(size), capacity), codes_for(size, space.width)

    def aim(slots: slice) -> None:
        points, lists.slack[slots] = space.queries(engine.rows_in(slots, request))
        aim_all(screen, unaimed(points, Codes(*(each[slots] for each in codes))))

    run_in_pieces(aim, size, 2 * space.width + 32, request.n_jobs)

    # With twice as many matches in a round as there are threads, few wait.
    group_size = min(max(size // max(4 * thread_count(request.n_jobs), 12) & -64, 128), PANEL)
    groups = -(-size // group_size) | 1
    errors = np.append(np.maximum.reduceat(screen.codes.errors, np.arange(0, size, group_size)).astype(float), 0)
    ranks = likely_ranks(k - 1, groups, engine.shuffled) + 1  # each row meets itself first
    tournament = Tournament(np.zeros(1, np.int64), np.zeros(groups, np.int64), errors, ranks, group_size)
    room = _MAIL * group_size + TILE_MAIL
    (rows, slots), (keys, sums) = np.empty((2, groups * room), np.int32), np.empty((2, groups * room), np.float32)
    mail = Mail(rows, slots, keys, sums, np.arange(groups) * room, room)

    def take_part() -> None:
        batch, own = unaimed(frozen(np.empty((0, space.width), space.dtype)), codes), lists_of(lists, slice(0, size))
        tile_keys, spilled = tile_keys_for(lists), pairs_for(capacity)
        while (outcome := play(screen, batch, own, tournament, tile_keys, mail, spilled)) != FINISHED:
            checkpoint()
            if outcome == BLOCKED:
                time.sleep(1e-4)

    run_together(take_part, groups * (groups + 1) // 2, min(thread_count(request.n_jobs), groups // 2 or 1))
    return lists


def lists_of(lists: Shortlists, slots: slice) -> Shortlists:
    """Those of some slots, with scratch of their own. Whole vectors may be read past their ends."""
    start, entries = slots.start, slice(slots.start * lists.capacity, None)
    return lists._replace(
        keys=lists.keys[entries],
        errors=lists.errors[entries],
        slots=lists.slots[entries],
        sizes=lists.sizes[slots],
        crowds=lists.crowds[slots],
        reach=lists.reach[start:],
        slack=lists.slack[slots],
        candidates=np.empty_like(lists.candidates),
    )
