"""Tables to try things on."""

from tabgrove.datasets.synthetic import GroupedData, SynData, make_grouped, make_syn

__all__ = ["GroupedData", "SynData", "make_grouped", "make_syn"]
