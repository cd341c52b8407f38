"""Tables to try things on."""

from tabgrove.datasets.business import make_loans, make_payments, make_policies, make_sales
from tabgrove.datasets.shop import make_shop
from tabgrove.datasets.synthetic import GroupedData, SynData, make_grouped, make_syn

__all__ = [
    "GroupedData",
    "SynData",
    "make_grouped",
    "make_loans",
    "make_payments",
    "make_policies",
    "make_sales",
    "make_shop",
    "make_syn",
]
