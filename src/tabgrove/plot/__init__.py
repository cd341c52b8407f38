"""Plots of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from tabgrove.plot.families import (
    attention,
    cascade_growth,
    column_graph,
    masks,
    node_layers,
    node_tree,
    spectrum,
)
from tabgrove.plot.general import explanation, importances, learning_curves, partial_dependence
from tabgrove.plot.quality import calibration, confusion, residuals

__all__ = [
    "attention",
    "calibration",
    "cascade_growth",
    "column_graph",
    "confusion",
    "explanation",
    "importances",
    "learning_curves",
    "masks",
    "node_layers",
    "node_tree",
    "partial_dependence",
    "residuals",
    "spectrum",
]
