"""What comes of reading a file, or one part of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from tabgrove.reading.options import Notes
from tabgrove.table.conventions import Notation
from tabgrove.table.frames import Frame, as_frame


@dataclass(frozen=True)
class Reading:
    """A file's rows, with how the file was understood."""

    frame: pd.DataFrame
    notations: Mapping[str, Notation] = field(default_factory=dict)
    as_written: Mapping[str, pd.Series] = field(default_factory=dict)  # of the `copied` columns
    missing: Sequence[str] = ()  # the further cells that were said to mean missing
    format: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    first_row: int | None = None  # of the data, from 1

    def about(self) -> dict[str, str | int]:
        """Describe the file, for people."""
        found = {"format": self.format, "sheet": self.sheet, "encoding": self.encoding}
        rows = {
            "separator": self.separator and repr(self.separator),
            "first row of data": self.first_row,
        }
        return {name: value for name, value in {**found, **rows}.items() if value}

    def inputs(self, without: Collection[str] = ()) -> Frame:
        """Return the other columns as a fit takes them, so that it learns their notations too."""
        return as_frame(self.to_pandas().drop(columns=list(without)))

    def to_pandas(self) -> pd.DataFrame:
        """Return the frame for a user, who may fit on it. Its `attrs` carry the notations."""
        frame = self.frame.copy(deep=False)
        frame.attrs["tabgrove"] = Notes(
            self.about(), separator=self.separator, written=self.notations, missing=self.missing
        )
        return frame
