"""The networks' input encoding and embeddings, as parts of an ONNX graph."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.columns import RowValues, padded_lines, search
from tabgrove.export.graph import Value
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.lookup import Lookups


def encoded(rows: RowValues, encoder: InputEncoder) -> Value:
    """Compute what `encoder.transform` does."""
    parts = []
    if len(encoder.slots):
        x = rows.numbers.take(encoder.slots)
        known = x.unless(x.is_nan(), 0)
        scaled = _along_curves(known, encoder) if len(encoder.heights) else known
        parts.append(scaled.unless(x.is_nan(), 0 if encoder.fills is None else encoder.fills))
    if len(encoder.flagged):
        parts.append(rows.numbers.take(encoder.flagged).is_nan().to(np.float32))
    for codes, start, width, n in zip(
        rows.codes, encoder.offsets, encoder.widths, rows.layout.n_codes, strict=True
    ):
        if width:
            parts.append(
                codes.look_up(encoder.lookups[start : start + n * width].reshape(n, width))
            )
    parts += [rows.crossed(each.cross).look_up(each.table) for each in encoder.crosses]
    return rows.numbers.graph.join(parts or [rows.zeros])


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


def _along_curves(x: Value, encoder: InputEncoder) -> Value:
    below = search(x, encoder.knots, or_equal=False)
    n_curves, n_knots = encoder.knots.shape
    above = (below + 1).at_most(np.arange(1, n_curves + 1) * n_knots - 1)
    knots, heights = (padded_lines(x.graph, each) for each in (encoder.knots, encoder.heights))
    start, low = below.look_up(knots), below.look_up(heights)
    gap = above.look_up(knots) - start
    along = (x - start).at_least(0) / gap.unless(gap <= 0, np.inf)
    return low + along * (above.look_up(heights) - low)
