"""A linear model on numbers, their curves and every level: the blend's first member."""
