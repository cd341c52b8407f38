"""Where a fitted TabNet looks, in the user's own columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.model.bags import in_chunks
from tabgrove.table.table import Table
from tabgrove.tabnet.model import TabNetModel


class Masks(NamedTuple):
    """Where TabNet looked. Each row of `aggregate`, and of each step's mask, sums to 1."""

    aggregate: pd.DataFrame  # [rows, original columns]: the steps' masks, by their weights
    steps: Floats  # [rows, steps, original columns]
    step_weights: Floats  # [rows, steps]: the sum of the step's decision


def mean_masks(bags: Sequence[TabNetModel], table: Table, names: list[str]) -> Masks:
    def side_by_side(bag: TabNetModel, chunk: Table) -> Floats:
        """Return the mask, the weighted mask and the weight, for each row and step."""
        masks, weights = bag.masks(chunk)
        shares = (weights + 1e-20) / (weights + 1e-20).sum(axis=1, keepdims=True)
        return np.dstack([masks, masks * shares[..., None], weights])

    mean = in_chunks(
        lambda part: np.divide(sum(side_by_side(b, part) for b in bags), len(bags)), table
    )
    steps, weighted, weights = np.split(mean, [len(names), -1], 2)
    return Masks(pd.DataFrame(weighted.sum(axis=1), columns=names), steps, weights[..., 0])
