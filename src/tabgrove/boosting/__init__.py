"""Gradient boosting of hard oblivious trees, on inputs that are cut into bins."""
