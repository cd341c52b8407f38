"""pytorch-tabnet's modules and classes. `docs/from-pytorch-tabnet.md` lists what differs."""
