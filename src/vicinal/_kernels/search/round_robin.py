"""A set's own rows: each pair is screened once, and listed for both its rows.

The slots are divided into an odd number of *groups*. Each group meets itself, and then every other in a round-robin
tournament. A *match* has both groups' lists to itself, so it waits until they have played their earlier ones. What
happens to a list therefore does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.scan import ScanQueries
from vicinal._kernels.search.shortlists import Panel, Shortlists, mark, marked_runs, trim
from vicinal._kernels.search.tiles import PANEL, PITCH, RUN, RUNS, Tile, TileKeys
from vicinal._kernels.simd import convert, item, load, lowest_bit, maximum, prefetch, store
from vicinal._kernels.simd.atomics import advance_from, shared_item
from vicinal._kernels.simd.marks import store_bits
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Why `play` returns.
FINISHED, PAUSED, BLOCKED = range(3)
# A row whose list overflows gets this reach, which proves nothing.
_GIVEN_UP = -1e-30
# Looks at a match whose groups are busy, before the core is left to whoever has them.
_PATIENCE = 50_000
# The most that one tile writes to a group's mail.
TILE_MAIL = 4 * PANEL + 1


class Tournament(NamedTuple):
    next_match: Array
    played: Array  # for each group, its matches so far
    errors: Array  # for each group, its rows' largest
    ranks: Array  # for each number of matches played before; see `Panel`
    group_size: int


class Mail(NamedTuple):
    """Entries on their way to the lists. Those are rarely in the cache, so each group's are served all at once."""

    rows: Array  # `room` for each group
    slots: Array
    keys: Array
    errors: Array
    ends: Array
    room: int


@kernel
def aim_all(screen: Any, batch: ScanQueries) -> None:
    for query in range(len(batch.points)):
        screen.aim(batch, query, 0)


@inline
def _match(number: int, groups: int) -> Any:
    """Its two groups, and how many matches each has played before. In round r, group r rests."""
    if number < groups:
        return number, number, 0, 0
    resting, step = divmod(number - groups, groups >> 1)
    a, b = (resting + step + 1) % groups, (resting - step - 1) % groups
    return a, b, 1 + resting - (a < resting), 1 + resting - (b < resting)


@inline
def _panel(tournament: Tournament, group: int, rows: int, played: int) -> Panel:
    first = group * tournament.group_size
    size = min(tournament.group_size, rows - first)
    return Panel(first, size, item(tournament.errors, group), item(tournament.ranks, played))


@inline
def _mark_both(screen: Any, codes: Any, reach: Array, tile: Tile, limits: Any, panel: Panel, out: TileKeys) -> None:
    """Mark the keys that are within a member's limit, or within the reach of the panel's row."""
    (a, b, c, d), squares, errors = tile, codes.squares, codes.errors
    own_squares = item(squares, a), item(squares, b), item(squares, c), item(squares, d)
    error = max(item(errors, a), item(errors, b), item(errors, c), item(errors, d))
    for at in range(0, panel.size, RUN):
        lengths = convert(load(reach, panel.first + at, RUN), np.float32) + screen.errors_from(panel.first + at)
        theirs = screen.key_limits(lengths, error)
        for member in range(4):
            either = maximum(theirs - own_squares[member], limits[member])
            store_bits(out.marks, member * PANEL + at, load(out.keys, member * PITCH + at, RUN) <= either)


@inline
def _write(mail: Mail, at: int, row: int, slot: int, key: float, error: float) -> None:
    store(mail.rows, at, row)
    store(mail.slots, at, slot)
    store(mail.keys, at, key)
    store(mail.errors, at, error)


@inline
def _post(screen: Any, codes: Any, reach: Array, asking: Any, asked: Any, out: TileKeys, mail: Mail) -> None:
    """Put a tile's marked pairs in the mail of the rows that they are in reach of."""
    (a, first, members), (b, panel) = asking, asked
    a_end, b_end = item(mail.ends, a), item(mail.ends, b)
    for two in range(0, members, 2):
        marked = marked_runs(out, two, panel) | marked_runs(out, two + 1, panel) * (two + 1 < members) << RUNS
        while marked:
            run = two * RUNS + lowest_bit(marked)
            marks, member = item(out.marks, run), run // RUNS
            at, marks = run % RUNS * RUN + lowest_bit(marks), marks & marks - 1
            store(out.marks, run, marks)
            marked &= marked - (marks == 0)  # one loop for runs and bits has half the branches to foresee
            query, slot = first + member, panel.first + at
            key = item(out.keys, member * PITCH + at) + item(codes.squares, query)
            error = item(codes.errors, query) + item(screen.codes.errors, slot)
            if a != b:
                _write(mail, b_end, slot, query, key, error)
                b_end += (key <= screen.key_limits(error, item(reach, slot))) & (at < panel.size)
            _write(mail, a_end, query, slot, key, error)
            a_end += (key <= screen.key_limits(error, item(reach, query))) & (at < panel.size)
    store(mail.ends, b, b_end)
    store(mail.ends, a, a_end)


@subroutine
def _deliver(screen: Any, lists: Shortlists, mail: Mail, group: int, panel: Panel, spilled: Pairs) -> None:
    """Move a group's mail to its rows' lists."""
    for row in range(panel.first, panel.first + panel.size):
        for entry in range(row * lists.capacity, row * lists.capacity + item(lists.sizes, row) + 16, 16):
            prefetch(lists.keys, entry)
            prefetch(lists.errors, entry)
            prefetch(lists.slots, entry)
    for at in range(group * mail.room, item(mail.ends, group)):
        row = item(mail.rows, at)
        size = item(lists.sizes, row)
        entry = row * lists.capacity + size
        store(lists.keys, entry, item(mail.keys, at))
        store(lists.errors, entry, item(mail.errors, at))
        store(lists.slots, entry, item(mail.slots, at))
        store(lists.sizes, row, size + 1)
        if size >= item(lists.crowds, row) and trim(screen, lists, row, panel.rank, spilled, 0, False):
            store(lists.reach, row, _GIVEN_UP)
    store(mail.ends, group, group * mail.room)


@kernel
def play(
    screen: Any,
    batch: ScanQueries,
    lists: Shortlists,
    tournament: Tournament,
    out: TileKeys,
    mail: Mail,
    spilled: Pairs,
) -> int:
    """Take matches from the shared counter, until it is time to let Python see signals. Queries are slots."""
    rows, groups, patience = len(lists.sizes), len(tournament.played), _PATIENCE
    work_left = screen.budget() // (batch.points.shape[1] + 48)
    while work_left > 0:
        number = shared_item(tournament.next_match, 0)
        if number == groups * (groups + 1) // 2:
            return FINISHED
        a, b, a_played, b_played = _match(number, groups)
        is_ready = shared_item(tournament.played, a) == a_played and shared_item(tournament.played, b) == b_played
        if not (is_ready and advance_from(tournament.next_match, 0, number)):
            patience -= 1
            if not patience:
                return BLOCKED
            continue
        asking, asked = _panel(tournament, a, rows, a_played), _panel(tournament, b, rows, b_played)
        stop = asking.first + asking.size * (asked.size > 0)
        for first in range(asking.first, stop, 4):
            tile = first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
            members, pitch = min(4, stop - first), batch.codes.words.shape[1]
            for word in range(min(first + 4, stop) * pitch, min(first + 8, stop) * pitch, 16):
                prefetch(batch.codes.words, word)
            limits = mark(screen, batch, lists, tile, members * (a == b), asked, out)
            if a != b:
                _mark_both(screen, batch.codes, lists.reach, tile, limits, asked, out)
            _post(screen, batch.codes, lists.reach, (a, first, members), (b, asked), out, mail)
            if item(mail.ends, a) > (a + 1) * mail.room - TILE_MAIL:
                _deliver(screen, lists, mail, a, asking, spilled)
            if item(mail.ends, b) > (b + 1) * mail.room - TILE_MAIL:
                _deliver(screen, lists, mail, b, asked, spilled)
        if a_played == groups - 1:
            _deliver(screen, lists, mail, a, asking, spilled)
        if b_played == groups - 1:
            _deliver(screen, lists, mail, b, asked, spilled)
        advance_from(tournament.played, a, a_played)
        if a != b:
            advance_from(tournament.played, b, b_played)
        work_left, patience = work_left - tournament.group_size**2, _PATIENCE
    return PAUSED
