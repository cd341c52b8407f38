"""Tab-PET (Leng, Ghosh and Motani, 2026): a column's position is its place in a graph of columns.

What is listed here needs no torch, and serves any transformer.
"""

from tabgrove.tabpet.graphs import ColumnGraph, column_graph
from tabgrove.tabpet.spectral import effective_rank, graph_encodings

__all__ = ["ColumnGraph", "column_graph", "effective_rank", "graph_encodings"]
