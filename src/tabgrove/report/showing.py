"""Words and small tables, shown alike in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from html import escape
from typing import TypeAlias

import pandas as pd
from rich.cells import cell_len

from tabgrove.runtime.messages import inert

Part: TypeAlias = str | pd.DataFrame  # a line, or a table of text


class Shown(ABC):
    """A result that prints as its command does."""

    @abstractmethod
    def _parts(self) -> list[Part]: ...

    def __repr__(self) -> str:
        return as_text(self._parts())

    def _repr_html_(self) -> str:
        parts = "".join(
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.to_html(index=False)
            for part in self._parts()
        )
        # Without these classes, a notebook takes text between dollar signs for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def as_text(parts: Iterable[Part]) -> str:
    return "\n".join(inert(part) if isinstance(part, str) else _aligned(part) for part in parts)


def _aligned(table: pd.DataFrame) -> str:
    lines = [list(map(inert, line)) for line in (table.columns, *table.to_numpy().tolist())]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        for line in lines
    )
    return "\n".join("  " + "   ".join(cells).rstrip() for cells in padded)
