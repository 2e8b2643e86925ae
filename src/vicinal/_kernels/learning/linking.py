"""Connected components by union-find. A row's parent is no higher than it, so each root is its component's lowest."""

from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

NO_ROOT = 2**31 - 1  # the parent of a row that joins no component


@inline
def _root(parents: Array, row: int) -> int:
    while item(parents, row) != row:
        store(parents, row, item(parents, item(parents, row)))
        row = item(parents, row)
    return row


@kernel
def link(owners: Array, offsets: Array, rows: Array, parents: Array) -> None:
    """Join each owner to the rows of its list."""
    for at in range(len(owners)):
        if item(parents, item(owners, at)) == NO_ROOT:
            continue
        root = _root(parents, item(owners, at))
        for entry in range(item(offsets, at), item(offsets, at + 1)):
            parent = item(parents, item(rows, entry))
            if parent != root and parent != NO_ROOT:
                other = _root(parents, item(rows, entry))
                store(parents, max(root, other), min(root, other))
                root = min(root, other)


@kernel
def flatten(parents: Array) -> None:
    """Make each row's root its parent."""
    for row in range(len(parents)):
        if item(parents, row) != NO_ROOT:
            store(parents, row, item(parents, item(parents, row)))


@kernel
def attach(owners: Array, offsets: Array, rows: Array, roots: Array, lowest: Array) -> None:
    """Give each owner that has no root the lowest in its list."""
    for at in range(len(owners)):
        if item(roots, item(owners, at)) == NO_ROOT:
            least = NO_ROOT
            for entry in range(item(offsets, at), item(offsets, at + 1)):
                least = min(least, item(roots, item(rows, entry)))
            store(lowest, item(owners, at), least)
