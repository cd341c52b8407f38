"""Which files a command may replace: only an earlier output of the kind that it is to write."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tabgrove.errors import InputError, ModelFileError
from tabgrove.export.graph import is_our_export
from tabgrove.reading.writing import has_columns
from tabgrove.storage.modelfile import read_model_file
from tabgrove.table.schema import listing


class OutputKind(NamedTuple):
    """What a command writes, and how to recognise a file of the same kind."""

    description: str
    recognises: Callable[[Path], bool]

    def may_replace(self, path: Path) -> bool:
        """Tell whether writing there loses nothing but an earlier output of this kind."""
        return not path.is_file() or path.stat().st_size == 0 or self.recognises(path)

    def check(self, flag: str, path: Path | None, *, overwrite: bool) -> None:
        """Refuse a path that holds anything else, unless the user has said to overwrite it."""
        if not (path is None or overwrite or self.may_replace(path)):
            raise InputError(
                f"{path} exists and is not {self.description}, so it is left alone. Choose "
                f"another name with {flag}, or add --overwrite."
            )


def model_of(target: Sequence[str]) -> OutputKind:
    return OutputKind(f"a model of {listing(target)}", partial(_predicts, set(target)))


def table_with(columns: Sequence[str]) -> OutputKind:
    description = f"a table with exactly the columns {listing(columns, 6)}"
    return OutputKind(description, partial(has_columns, columns=columns))


def unused_beside(path: Path, label: str) -> Path:
    """Return a name such as churn.stopped.tabgrove, with a number if that one is taken."""
    labels = (f"{label}-{number}" if number > 1 else label for number in count(1))
    names = (path.with_suffix(f".{each}{path.suffix}") for each in labels)
    return next(name for name in names if not name.exists())


def _predicts(target: set[str], path: Path) -> bool:
    try:
        state = read_model_file(path)
        return set(state["roles"].get("target") or state["task"]["names"] or ()) == target
    except (ModelFileError, KeyError):  # no model, or one without a target
        return False


def _starts_with(path: Path, text: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(text)) == text.encode()


def _is_our_report(path: Path) -> bool:
    from tabgrove.report.page import is_our_page  # it needs an extra, as writing one does

    return is_our_page(path)


REPORT = OutputKind("a report by tabgrove", _is_our_report)
QUERY_START = "-- Written by tabgrove."
QUERY = OutputKind("a query by tabgrove", lambda path: _starts_with(path, QUERY_START))
EXPORT = OutputKind("an ONNX file by tabgrove", is_our_export)
