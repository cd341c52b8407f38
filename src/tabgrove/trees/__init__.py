"""Boosted trees that grow leaf by leaf, which is the blend's quickest member on many rows."""
