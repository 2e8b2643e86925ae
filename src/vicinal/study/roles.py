"""The part that each column plays: a coordinate, or the target, the group, the time or the id."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import quoted
from vicinal.study.groups import find_group_column
from vicinal.tables import Table, TableEncoder, TableError


class Roles(NamedTuple):
    """The names of the columns that have a role. None of them is a coordinate, unless the user has chosen it."""

    target: str
    group: str | None
    time: str | None
    id: str | None

    @classmethod
    def given(cls, table: Table, target: str, *names: str | int | None) -> "Roles":
        roles = cls(target, *(None if name is None else table.column(name) for name in names))
        for role, name in zip(cls._fields[1:], roles[1:], strict=True):
            if name == target:
                raise TableError(f"{quoted(target)} is the target, so it cannot be the {role} too.")
        return roles


class Picking(NamedTuple):
    """What the user has said of the columns, as for `TableEncoder.learn`."""

    columns: Collection[str]
    ignore: Collection[str]
    categorical: Collection[str]
    mark_blanks: bool


def learn_encoders(
    table: Table, roles: Roles, picking: Picking, labels: Array, *, finds_group: bool
) -> tuple[Roles, list[TableEncoder]]:
    """The roles, with any group that is found; and an encoder, or two if the time may or may not be a coordinate."""
    chosen, ignored = table.columns(picking.columns), table.columns(picking.ignore)
    kinds = {name: role for role, name in reversed(roles._asdict().items()) if name not in (None, *chosen)}

    def learn(columns: Collection[str], aside: dict[str, str]) -> TableEncoder:
        given = picking._replace(columns=columns, ignore=[*ignored, *aside])
        found = TableEncoder.learn(table, target=roles.target, **given._asdict())
        return replace(found, columns=[replace(each, kind=aside.get(each.name, each.kind)) for each in found.columns])

    may_use_time = kinds.get(roles.time) == "time" and not chosen and roles.time not in ignored
    if may_use_time and set(table.frame.columns) <= {*kinds, *ignored}:  # A bare series has nothing else.
        return roles, [learn([str(roles.time)], {name: kind for name, kind in kinds.items() if name != roles.time})]
    encoder = learn(chosen, kinds)
    if finds_group and (column := find_group_column(table, encoder, encoder.transform(table), labels)):
        roles = roles._replace(group=column.name)
        if column.is_code and column.name not in chosen and _used(encoder) != [column.name]:
            encoder = learn(chosen, kinds := kinds | {column.name: "group"})
    if not may_use_time:
        return roles, [encoder]
    aside = {each.name: each.kind for each in encoder.columns if not each.is_used and each.name != roles.time}
    return roles, [encoder, learn([*_used(encoder), str(roles.time)], aside)]


def _used(encoder: TableEncoder) -> list[str]:
    return [column.name for column in encoder.columns if column.is_used]
