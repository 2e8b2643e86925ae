"""Columns of latitude and longitude."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vicinal._runtime.text import listed, quoted
from vicinal.tables import Table, TableEncoder, TableError

EARTH_RADIUS = 6371.0088  # The mean, in kilometres.
_LATITUDE = re.compile(r"(?i:(^|[\W_])lat(itude)?($|[\W_]))|[a-z]Lat(itude)?$|纬度")
_LONGITUDE = re.compile(r"(?i:(^|[\W_])(lon|lng|long|longitude)($|[\W_]))|[a-z](Lon|Lng|Longitude)$|经度")


def find_place(names: Sequence[object]) -> tuple[int, int] | None:
    """The positions of a longitude and a latitude among some names."""
    across, up = ([at for at, name in enumerate(names) if each.search(str(name))] for each in (_LONGITUDE, _LATITUDE))
    return (across[0], up[0]) if across and up and across[0] != up[0] else None


def in_degrees(encoder: TableEncoder, table: Table, scaling: str | None) -> tuple[TableEncoder, str]:
    """An encoder that turns two columns of degrees into the radians of the haversine metric, and a remark on it."""
    names = [column.name for column in encoder.columns if column.is_used]
    if len(names) != 2 or encoder.nominals:
        raise TableError(
            f"The haversine metric needs just a latitude and a longitude, not {listed(names)}. Give --columns."
        )
    if scaling not in (None, "none"):
        raise TableError("The haversine metric takes no scaling.")
    extremes = np.abs(encoder.transform(table)).max(axis=0)
    if (place := find_place(names)) == (0, 1) or (place is None and extremes[0] > 90 >= extremes[1]):
        encoder = replace(encoder, medians=encoder.medians[::-1].copy(), is_reversed=True)
        names, extremes = names[::-1], extremes[::-1]
    for name, extreme, limit in zip(names, extremes, (90, 360), strict=True):
        if extreme > limit:
            raise TableError(f"The haversine metric takes degrees up to {limit}; {quoted(name)} has ±{extreme:g}.")
    remark = f"{quoted(names[0])} is the latitude and {quoted(names[1])} the longitude, in degrees."
    if (extremes <= [math.pi / 2, 2 * math.pi]).all():
        remark += " They are small enough to be radians: if so, convert them."
    return replace(encoder, units=np.full(2, 180 / math.pi)), remark
