"""Tables to try things on."""

from tabgrove.datasets.synthetic import SynData, make_syn

__all__ = ["SynData", "make_syn"]
