"""A set's own rows: each pair is screened once, and listed for both its rows.

The slots are divided into an odd number of *groups*. Each group meets itself, and then every other in a round-robin
tournament. A *match* has both groups' lists to itself, so it waits until they have played their earlier ones. What
happens to a list therefore does not depend on the threads.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.scan import ScanQueries
from vicinal._kernels.search.shortlists import Panel, Shortlists, fetch_end, is_any_marked, marked_runs, sift, trim
from vicinal._kernels.search.tiles import PANEL, PITCH, RUN, Tile, TileKeys
from vicinal._kernels.simd import convert, item, load, lowest_bit, store
from vicinal._kernels.simd.atomics import advance_from, shared_item
from vicinal._kernels.simd.marks import store_bits
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Why `play` returns.
FINISHED, PAUSED, BLOCKED = range(3)
# A row whose list overflows gets this reach, which proves nothing.
_GIVEN_UP = -1e-30
# Looks at a match whose groups are busy, before the core is left to whoever has them.
_PATIENCE = 50_000
_MAIL_DUE = 32
MAIL_ROOM = _MAIL_DUE + 4 * PANEL


class Tournament(NamedTuple):
    next_match: Array
    played: Array  # for each group, its matches so far
    errors: Array  # for each group, its rows' largest
    ranks: Array  # for each number of matches played before; see `Panel`
    group_size: int


class Mail(NamedTuple):
    """Entries that wait while the ends of their rows' lists are fetched. There is room for MAIL_ROOM."""

    rows: Array
    slots: Array
    keys: Array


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
def _give_up(lists: Shortlists, spilled: Pairs, count: int) -> None:
    for at in range(count):
        store(lists.reach, item(spilled.queries, at), _GIVEN_UP)


@inline
def _mark_back(screen: Any, codes: Any, reach: Array, tile: Tile, panel: Panel, out: TileKeys) -> None:
    """Mark the keys that are within the reach of the panel's rows."""
    (a, b, c, d), squares, errors = tile, codes.squares, codes.errors
    own_squares = item(squares, a), item(squares, b), item(squares, c), item(squares, d)
    own_errors = item(errors, a), item(errors, b), item(errors, c), item(errors, d)
    for at in range(0, panel.size, RUN):
        lengths = convert(load(reach, panel.first + at, RUN), np.float32) + screen.errors_from(panel.first + at)
        for member in range(4):
            limits = screen.key_limits(lengths, own_errors[member]) - own_squares[member]
            store_bits(out.marks, member * PANEL + at, load(out.keys, member * PITCH + at, RUN) <= limits)


@inline
def _post(
    codes: Any, lists: Shortlists, slot: int, member: int, panel: Panel, out: TileKeys, mail: Mail, end: int
) -> int:
    """Note a member's keys to the panel's marked rows, from `end` on, and return the new end."""
    marked = marked_runs(out, member, panel)
    while marked:
        run = member * (PANEL // RUN) + lowest_bit(marked)
        marks = item(out.marks, run)
        at, marks = lowest_bit(marked) * RUN + lowest_bit(marks), marks & marks - 1
        store(out.marks, run, marks)
        marked &= marked - (marks == 0)  # one loop for runs and bits has half the branches to foresee
        fetch_end(lists, panel.first + at)
        store(mail.rows, end, panel.first + at)
        store(mail.slots, end, slot)
        store(mail.keys, end, item(out.keys, member * PITCH + at) + item(codes.squares, slot))
        end += 1
    return end


@inline
def _deliver(screen: Any, codes: Any, lists: Shortlists, mail: Mail, count: int, rank: int, spilled: Pairs) -> None:
    for at in range(count):
        row, slot = item(mail.rows, at), item(mail.slots, at)
        size = item(lists.sizes, row)
        entry = row * lists.capacity + size
        store(lists.keys, entry, item(mail.keys, at))
        store(lists.errors, entry, item(screen.codes.errors, row) + item(codes.errors, slot))
        store(lists.slots, entry, slot)
        store(lists.sizes, row, size + 1)
        if size >= item(lists.crowds, row):
            _give_up(lists, spilled, trim(screen, lists, row, rank, spilled, 0, False))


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
        asking, asked = _panel(tournament, a, rows, a_played), _panel(tournament, b, rows, a_played)
        stop, posted = asking.first + asking.size * (asked.size > 0), 0
        for first in range(asking.first, stop, 4):
            members = min(4, stop - first)
            tile = first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
            for query in range(first, first + members):
                fetch_end(lists, query)
            _give_up(lists, spilled, sift(screen, batch, lists, tile, members, asked, out, spilled, 0))
            if a != b:
                _mark_back(screen, batch.codes, lists.reach, tile, asked, out)
                for member in range(members * is_any_marked(out)):
                    posted = _post(batch.codes, lists, first + member, member, asked, out, mail, posted)
            if posted >= _MAIL_DUE or first + 4 >= stop:
                _deliver(screen, batch.codes, lists, mail, posted, item(tournament.ranks, b_played), spilled)
                posted = 0
        advance_from(tournament.played, a, a_played)
        if a != b:
            advance_from(tournament.played, b, b_played)
        work_left, patience = work_left - tournament.group_size**2, _PATIENCE
    return PAUSED
