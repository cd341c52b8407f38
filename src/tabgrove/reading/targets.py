"""A file's target column: which rows have one, and which spellings are one label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tabgrove.arrays import Array
from tabgrove.errors import warn
from tabgrove.table.categories import are_genotypes
from tabgrove.table.cells import is_missing, level_key
from tabgrove.table.frames import Cells, raw_column


def has_target(frame: pd.DataFrame, target: Sequence[str]) -> Array:
    absent = np.zeros(len(frame), bool)
    for name in target:
        raw = raw_column(frame[name], f"Column {name!r}")
        absent |= raw.map(is_missing, bool) if isinstance(raw, Cells) else pd.isna(raw)
    return ~absent


def with_labels_merged(
    frame: pd.DataFrame, target: Sequence[str], known: Sequence[str] = ()
) -> pd.DataFrame:
    """Labels that differ only in case or spaces take the known spelling, or the commonest."""
    for name in target:
        if frame[name].dtype.kind in "biufMm":
            continue
        labels = frame[name].value_counts().index.tolist()
        if all(isinstance(label, str) for label in labels) and not are_genotypes([*known, *labels]):
            spellings = {level_key(label): label for label in reversed([*known, *labels])}
            merged = {x: x if x in known else spellings[level_key(x)] for x in labels}
            if changed := [(old, new) for old, new in merged.items() if old != new]:
                _warn_of_case(name, changed)
                frame = frame.assign(**{name: frame[name].map(merged)})
    return frame


def _warn_of_case(name: str, changed: list[tuple[str, str]]) -> None:
    if recased := [f"{old!r} as {new!r}" for old, new in changed if old.split() != new.split()]:
        warn(
            f"In the target {name!r}, {len(recased):,} label(s) are read as another spelling, such "
            f"as {' and '.join(recased[:2])}. If they differ in meaning, rename them."
        )
