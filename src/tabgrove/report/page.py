"""Filling the page."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from tabgrove.errors import needing
from tabgrove.report.figures import Drawing
from tabgrove.storage.atomic import write_atomically
from tabgrove.table.showing import show_cell
from tabgrove.version import __version__

with needing("plot", "A report"):
    import jinja2

_MOST_LINES = 300  # of a table
_FOOTER = re.compile(rb"<footer>Made by tabgrove [^<]*</footer>\s*</body>\s*</html>\s*\Z")
_FOOTER_BYTES = 1000


@dataclass(frozen=True)
class Section:
    title: str
    words: str = ""
    table: pd.DataFrame | None = None
    items: Sequence[str] = ()
    drawings: Sequence[Drawing] = field(default_factory=list)


def write_page(
    path: str | os.PathLike[str], title: str, summary: str, sections: Sequence[Section]
) -> None:
    """Everything but the drawings is escaped here; matplotlib escapes their text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tabgrove.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("page.html").render(
        title=title,
        summary=summary,
        sections=sections,
        version=__version__,
        most_lines=_MOST_LINES,
        show=_show,
    )
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))


def is_our_page(path: Path) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - _FOOTER_BYTES))
        return _FOOTER.search(file.read()) is not None


def _show(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if pd.isna(cell) else show_cell(cell)
