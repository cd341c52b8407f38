"""The boosted trees' settings."""

from dataclasses import dataclass
from typing import Literal

from tabgrove.rules import AUTO, NONE, POSITIVE, UP_TO_ONE, whole
from tabgrove.settings import setting
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.trees.routing import MOST_LEAVES


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedTreesSettings:
    """Gradient boosting of trees that grow leaf by leaf.

    Parameters
    ----------
    n_trees : int or "auto", default="auto"
        At most. "auto" goes on while the held-out rows gain, or grows 300 if there are none.
    n_leaves : int or "auto", default="auto"
        Per tree, up to 256. "auto" is more for more rows; see `n_leaves_`.
    learning_rate : float or "auto", default="auto"
        The share of each tree's step that is taken. "auto" is higher if time is short.
    row_share : float or "auto", default="auto"
        Of the rows, that choose one tree's splits. Those that are predicted badly are drawn more
        often. The leaves' values come from all the rows.
    column_share : float, default=0.7
        Of the inputs, that one tree may ask about. It is rounded to eights, from 8 to 64.
    min_samples_leaf : int, default=10
        About how many of the drawn rows a leaf must have.
    penalty : float, default=3.0
        Added to each leaf's curvature, which draws small leaves towards zero.
    category_crosses : int, default=0
        1 adds how common each level of a category is. 2 and 3 add the counts and mean targets of
        the most useful pairs, and triples, of categories.
    max_columns : int, "auto" or None, default="auto"
        Each bag keeps only this many numbers, those most related to the target in its own rows.
        "auto" leaves out the unrelated ones if there are over 200.
    """

    n_trees: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    n_leaves: int | Literal["auto"] = setting("auto", whole(2, MOST_LEAVES) | AUTO)
    learning_rate: float | Literal["auto"] = setting("auto", UP_TO_ONE | AUTO)
    row_share: float | Literal["auto"] = setting("auto", UP_TO_ONE | AUTO)
    column_share: float = setting(0.7, UP_TO_ONE)
    min_samples_leaf: int = setting(10, whole(FEWEST_ROWS))
    penalty: float = setting(3.0, POSITIVE)
    category_crosses: int = setting(0, whole(0, 3))
    max_columns: int | Literal["auto"] | None = setting("auto", whole(1) | AUTO | NONE)
