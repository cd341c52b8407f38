"""The linear model's settings."""

from dataclasses import dataclass
from typing import Literal

from tabgrove.rules import AUTO, FLAG, NONE, POSITIVE, whole
from tabgrove.settings import setting


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSettings:
    """A slope and a smooth curve for each number, and a weight for each level of a category.

    Parameters
    ----------
    penalty : float or "auto", default="auto"
        On the squares of the weights, against the summed loss. "auto" finds one for each kind of
        weight on held-out rows. See `penalties_`.
    curves : bool, default=True
        False leaves each number a straight line.
    max_columns : int, "auto" or None, default="auto"
        Keep only the first so many numbers to enter the lasso. "auto" finds the count on held-out
        rows, if the table is wide for its rows. None keeps all. See `max_columns_`.
    category_crosses : int, default=0
        2 adds a weight for each common pair of two categories' levels, and 3 for triples too.
    """

    penalty: float | Literal["auto"] = setting("auto", POSITIVE | AUTO)
    curves: bool = setting(True, FLAG)
    max_columns: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)
    category_crosses: int = setting(0, whole(0, 3))
