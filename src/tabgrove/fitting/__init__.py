"""The course of a fit: reading the rows, making the folds, and training a family's bags."""
