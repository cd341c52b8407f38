"""Numbers that stand for "missing", such as -200 or 9999."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from tabgrove.arrays import Array
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.result import Reading
from tabgrove.table.cells import code_number
from tabgrove.table.schema import listing

_CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]00+|-9{2,}[78]|-32768")
_FEWEST_OTHERS = 10


def without_codes(found: Reading, options: ReadOptions) -> Reading:
    frame = found.frame
    codes = [code for code in map(code_number, options.missing) if not np.isnan(code)]
    words = [code for code in options.missing if isinstance(code, str)]
    for name in frame.columns if options.missing else []:
        if (is_code := frame[name].isin(codes if frame[name].dtype.kind in "iuf" else words)).any():
            frame[name] = frame[name].mask(is_code)
    return replace(found, missing=[str(code) for code in options.missing])


def _ends_of(values: Array) -> list[float]:
    """The lowest and the highest, without NaN if there are others."""
    ends = [values.min(), values.max()]
    return [np.fmin.reduce(values), np.fmax.reduce(values)] if np.isnan(ends[0]) else ends


def notify_of_codes(frame: pd.DataFrame, path: str) -> None:
    """Such a number repeats at one end of a column, far from all the others or below zero alone."""
    found = defaultdict(list)
    for name, cells in frame.items() if len(frame) > _FEWEST_OTHERS else []:
        are_numbers = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "if"
        if not are_numbers:
            continue
        values = cells.to_numpy()
        for end in set(_ends_of(values)):
            if _CODE.fullmatch(text := f"{end:.10g}") and np.count_nonzero(values == end) > 1:
                others = values[(values != end) & np.isfinite(values)]
                gap = np.abs(others - float(end)).min() if len(others) >= _FEWEST_OTHERS else 0
                if gap and (gap > np.ptp(others.astype(float)) or end < 0 <= others.min()):
                    found[text].append(name)
    for text, names in found.items():
        code = float(text) if "." in text else int(text)
        notify(
            path,
            f"{text} is far from the other values of {listing(names, 5)}. If it means missing, "
            f"give {option('missing', [code])}.",
        )
