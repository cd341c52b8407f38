"""Everything of the networks' shared code that imports torch, with the GPU path."""
