"""Whether moments come with a time zone. Those that do are moved to UTC, and the others stay."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from tabgrove.errors import warn

LOCAL, UNIVERSAL, ABSENT = ZONES = ("local", "universal", "absent")
SAMPLED_CELLS = 50

_OFFSET = re.compile(
    r"(?i)\d[:.]\d\d[\d:.]*\s*([ap]m)?\s*(?=[-+zug])(z|utc|gmt)?(?P<by>[-+][\d:]+)?\s*$"
)


def zone_of(name: str, cells: Iterable[Any]) -> str | None:
    """Return the first of `ZONES` that a cell shows, or None if none holds a moment."""
    found = set(map(_zone_of_cell, cells))
    if {LOCAL, ABSENT} <= found:
        warn(
            f"Only some moments of column {name!r} have a time zone. Those are moved to UTC, and "
            "the others are taken to be in it. If they are not, write them all alike."
        )
    return next((zone for zone in ZONES if zone in found), None)


def _zone_of_cell(cell: Any) -> str | None:
    if isinstance(cell, str) and any(map(str.isdigit, cell)):
        if (found := _OFFSET.search(cell)) is None:
            return ABSENT
        return LOCAL if (found["by"] or "").strip("+-0:") else UNIVERSAL
    if not isinstance(cell, datetime) or cell != cell:
        return None
    return ABSENT if cell.tzinfo is None else LOCAL if cell.utcoffset() else UNIVERSAL
