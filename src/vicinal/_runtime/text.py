"""Users' names in messages and pictures."""

import math
import re
from collections.abc import Collection

# Control characters, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """The text with every character that a terminal would obey spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def shortened(text: object, width: int = 60) -> str:
    shown = printable(text)
    return shown if len(shown) <= width else shown[: width - 1] + "…"


def quoted(text: object) -> str:
    return f'"{shortened(text)}"'


def listed(values: Collection[object], most: int = 8) -> str:
    """The first few values. Text is quoted."""
    shown = [quoted(value) if isinstance(value, str) else str(value) for value in list(values)[:most]]
    return ", ".join(shown) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    share = 0.999 if 0.999 < share < 1 else share  # Nearly all is not all.
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"


def roughly(value: float, digits: int = 3) -> str:
    """An estimate, with no more digits than it can bear."""
    return figure(float(f"{value:.{digits}g}"), digits)


def figure(value: float, digits: int = 3) -> str:
    """A number for reading: to so many digits, but with all of its whole part."""
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
