"""pytorch-tabnet's modules and classes. `docs/from-pytorch-tabnet.md` lists what differs."""

from tabgrove.errors import require_torch

require_torch("The pytorch-tabnet layer")
