"""The settings that TabNet's estimators and its pretrainer share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.errors import InputError
from tabgrove.neural.settings import TrainingSettings
from tabgrove.rules import AUTO, NONE, NOT_NEGATIVE, UP_TO_ONE, Rule, list_of, number, one_of, whole
from tabgrove.settings import setting
from tabgrove.table.schema import find_column

_COLUMN = Rule("a column", lambda x: isinstance(x, str | int | np.integer))


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetSettings(TrainingSettings):
    """TabNet's encoder.

    Parameters
    ----------
    n_d, n_a : int or "auto", default="auto"
        The widths of a step's decision, and of what it tells the next step's attention. Time
        grows with the square of their sum. See `n_d_` and `n_a_`.
    n_steps : int, default=3
        Decision steps, each with its own mask.
    gamma : float, default=1.3
        At 1, a column that one step used in full is closed to later ones. Higher lets it return.
    n_shared, n_independent : int, default=1 and 1
        Gated blocks in a step's transformer: shared with the other steps, and its own.
    mask_type : "entmax" or "sparsemax", default="entmax"
    column_groups : list of lists or None, default=None
        Columns, by name or position, that share one mask entry.
    number_width : int or "auto", default="auto"
        Features of a number's piecewise-linear embedding. 0 is the plain number, as in the paper.
    category_width : int, default=4
        Features of a category's embedding.
    virtual_batch_size : int, default=128
        Rows over which a ghost batch norm takes its statistics.
    momentum : float or "auto", default="auto"
        How far a norm's running statistics move to each ghost batch's; the paper's m_B is 1 less
        this. "auto" remembers about half an epoch, within 0.02 to 0.5.
    momentum_per : "ghost" or "batch", default="ghost"
        With "batch" the statistics move by `momentum` over a whole batch, as in the authors' code.
    init : "gentle" or "glorot", default="gentle"
        "gentle" starts with nearly even masks and a constant prediction. "glorot" is the paper's.
    weight_decay : float, default=0.3
        Decoupled, on the linear weights.
    """

    n_d: int | Literal["auto"] = setting("auto", whole(1, 4096) | AUTO)
    n_a: int | Literal["auto"] = setting("auto", whole(1, 4096) | AUTO)
    n_steps: int = setting(3, whole(1, 1000))
    gamma: float = setting(1.3, number("of 1 or more", lambda x: x >= 1))
    n_shared: int = setting(1, whole(0, 1000))
    n_independent: int = setting(1, whole(0, 1000))
    mask_type: Literal["entmax", "sparsemax"] = setting("entmax", one_of("entmax", "sparsemax"))
    column_groups: Sequence[Sequence[str | int]] | None = setting(
        None, list_of("a list of lists of columns", list_of("", _COLUMN.accepts).accepts) | NONE
    )
    number_width: int | Literal["auto"] = setting("auto", whole(0, 1024) | AUTO)
    category_width: int = setting(4, whole(1, 1024))
    virtual_batch_size: int = setting(128, whole(2))
    momentum: float | Literal["auto"] = setting("auto", UP_TO_ONE | AUTO)
    momentum_per: Literal["ghost", "batch"] = setting("ghost", one_of("ghost", "batch"))
    init: Literal["gentle", "glorot"] = setting("gentle", one_of("gentle", "glorot"))
    weight_decay: float = setting(0.3, NOT_NEGATIVE)


def mask_entries(
    groups: Sequence[Sequence[str | int]] | None,
    names: Sequence[str],
    setting: str = "column_groups",
) -> Ints:
    """For each column, a number that it shares with those in its group alone."""
    entries = np.arange(len(names)) + len(groups or ())
    for number_, group in enumerate(groups or ()):
        for key in group:
            if entries[column := find_column(key, names, setting)] < len(groups or ()):
                raise InputError(f"{setting} has the column {key!r} twice. Keep it in one group.")
            entries[column] = number_
    return entries
