"""How a delimited file quotes its cells, and making that the way which Arrow reads."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from tabgrove.reading.options import QUOTES

_SNIFFED = 5000


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'  # empty if no cell is quoted
    is_padded: bool = False  # a space follows the separator, also before a quote
    is_escaped: bool = False  # a quote within a quoted cell follows a backslash

    @classmethod
    def of(cls, text: str, separator: str, quote_name: str | None = None) -> Self:
        start = text[:_SNIFFED].lstrip()
        is_single = re.match(rf"'[^'\n]*'{re.escape(separator)}", start) and '"' not in start
        if not (quote := QUOTES[quote_name or ("single" if is_single else "double")]):
            return cls(separator, quote)
        plain, mark = cls(separator, quote), f"\\{quote}"
        is_escaped = mark in text and not plain.is_well_quoted(text.encode())
        is_escaped = is_escaped and any(
            mark in found[2].decode() for found in plain._escaped_cells.finditer(text.encode())
        )
        return cls(separator, quote, f"{separator} {quote}" in text, is_escaped)

    def reader(self, lines: io.StringIO, *, strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            iter(lines.readline, ""),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar="\\" if self.is_escaped else None,
            skipinitialspace=True,
            strict=strict,
        )

    def plain(self, content: bytes) -> bytes:
        """Arrow takes a quote for one only at the very start of a cell, or else doubled."""
        quote, separator = self.quote.encode(), re.escape(self.separator.encode())

        def unescaped(found: re.Match[bytes]) -> bytes:
            text = re.sub(rb"\\([\\%s])" % quote, rb"\1", found[2])
            return found[1] + quote + text.replace(quote, quote * 2) + quote

        if self.is_escaped:
            content = self._escaped_cells.sub(unescaped, content)
        if self.is_padded:
            cell = b"%s(?:[^%s]|%s%s)*%s" % ((quote,) * 5)
            padded = b"(?m)(^|%s) *(%s) *(?=%s|\r?$)" % (separator, cell, separator)
            content = re.sub(padded, rb"\1\2", content)
        return content

    def is_well_quoted(self, content: bytes) -> bool:
        """Whether every quote that opens a cell also closes it."""
        if not self.quote or self.quote.encode() not in content:
            return True
        quote, ends = self.quote, rf"\x{ord(self.separator):02x}\r\n"
        cell = rf"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote} *|[^{quote}{ends}][^{ends}]*)?"
        whole = pa.scalar(content, pa.large_binary())
        return bool(pc.match_substring_regex(whole, rf"^{cell}(?:[{ends}]{cell})*$").as_py())

    def first_broken_row(self, content: bytes) -> int:
        """Count the rows before the first in which a cell goes on after its closing quote."""
        n_rows = 0
        try:
            for _ in self.reader(io.StringIO(content.decode(), newline=""), strict=True):
                n_rows += 1
        except csv.Error:
            pass
        return n_rows

    def count_quotes(self, content: bytes, start: int, end: int) -> int:
        """Count those that open or close a cell. A doubled one does both."""
        if not self.is_escaped:
            return content.count(self.quote.encode(), start, end)
        return re.sub(rb"\\.", b"", content[start:end]).count(self.quote.encode())

    @property
    def _escaped_cells(self) -> re.Pattern[bytes]:
        quote, separator = self.quote.encode(), re.escape(self.separator.encode())
        cell = rb"%s((?:[^%s\\]|\\.)*+)%s" % ((quote,) * 3)
        return re.compile(b"(?ms)(^|%s) *%s *(?=%s|\r?$)" % (separator, cell, separator))
