"""The networks' embeddings, as part of an ONNX graph."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.graph import Value
from tabgrove.neural.lookup import Lookups


def embedded(inputs: Value, lookups: Lookups, table: Floats) -> Value:
    """Compute what `lookups.apply` does, as [rows, features]."""
    sources, offsets, gains, shifts, lasts = lookups.places
    x = inputs.take(sources)
    place = (x * gains + shifts).at_least(0).at_most(np.maximum(lasts, 0))
    below = place.to(np.int64)
    low, high = (
        (below + np.maximum(offsets, 0)).look_up(each) for each in (table, np.roll(table, -1))
    )
    return (low + (place - below.to(np.float32)) * (high - low)).unless(offsets < 0, x)
