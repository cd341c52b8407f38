"""Generated tables whose truth is known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError

# The columns, from 0, of the three rules, and the rules of each task.
_COLUMNS = (range(2), range(2, 6), range(6, 10))
_TASKS = {1: (0, 0), 2: (1, 1), 3: (2, 2), 4: (0, 1), 5: (0, 2), 6: (1, 2)}


class SynData(NamedTuple):
    """A generated table with its classes, their true probabilities, and the columns that matter.

    Examples
    --------
    >>> from tabgrove.datasets import make_syn
    >>> make_syn(1, 100, random_state=0).relevant[0].nonzero()[0].tolist()
    [0, 1]
    """

    X: pd.DataFrame  # the columns x1 to x11
    y: Array  # 0 or 1
    probability: Floats  # the true chance that y is 1
    relevant: Array  # [rows, 11]: whether the column matters for the row


def make_syn(number: int, n_rows: int = 10_000, *, random_state: int | None = None) -> SynData:
    """Syn1 to Syn6 (Chen et al., 2018; Yoon et al., 2019). From Syn4 on, the sign of x11 chooses
    which other columns matter.

    Examples
    --------
    >>> from tabgrove.datasets import make_syn
    >>> make_syn(4, 100, random_state=0).X.shape
    (100, 11)
    """
    if number not in _TASKS:
        raise InputError(f"number must be from 1 to 6; got {number!r}.")
    rng = np.random.default_rng(random_state)
    x = rng.standard_normal((n_rows, 11))
    rules = np.array(
        [
            x[:, 0] * x[:, 1],
            (x[:, 2:6] ** 2).sum(axis=1) - 4,
            -10 * np.sin(0.2 * x[:, 6]) + np.abs(x[:, 7]) + x[:, 8] + np.exp(-x[:, 9]) - 2.4,
        ]
    )
    rule = np.where(x[:, 10] < 0, *_TASKS[number])
    probability = 1 / (1 + np.exp(rules[rule, np.arange(n_rows)]))
    relevant = np.array([np.isin(range(11), columns) for columns in _COLUMNS])[rule]
    relevant[:, 10] = number > 3
    X = pd.DataFrame(x, columns=[f"x{i}" for i in range(1, 12)])
    return SynData(X, (rng.random(n_rows) < probability).astype(np.int64), probability, relevant)


class GroupedData(NamedTuple):
    """A generated table with its target, and the group of each column.

    Examples
    --------
    >>> from tabgrove.datasets import make_grouped
    >>> sorted(set(make_grouped(3, 100, random_state=0).groups.tolist()))
    [0, 1, 2]
    """

    X: pd.DataFrame
    y: Floats
    groups: Array  # of the columns; the target depends on group 0 alone


def make_grouped(
    n_groups: int,
    n_rows: int = 2000,
    *,
    n_columns: int = 30,
    noise: float = 0.1,
    random_state: int | None = None,
) -> GroupedData:
    """Tab-PET's task: a group's columns are noisy multiples of one hidden number, and the target
    is linear in one group. Fewer groups mean more structure.

    Examples
    --------
    >>> from tabgrove.datasets import make_grouped
    >>> make_grouped(3, 100, random_state=0).X.shape
    (100, 30)
    """
    if not 1 <= n_groups <= n_columns:
        raise InputError(f"n_groups must be from 1 to n_columns, {n_columns}; got {n_groups!r}.")
    rng = np.random.default_rng(random_state)
    groups = rng.permutation(n_columns) % n_groups
    multiples = rng.uniform(0.2, 1, n_columns) * rng.choice([-1, 1], n_columns)
    hidden = rng.uniform(-2, 2, (n_rows, n_groups))
    x = hidden[:, groups] * multiples + rng.normal(0, noise, (n_rows, n_columns))
    X = pd.DataFrame(x, columns=[f"x{i + 1}" for i in range(n_columns)])
    return GroupedData(X, hidden[:, 0] + rng.normal(), groups)
