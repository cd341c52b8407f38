"""A family that tabgrove does not know: ridge regression. It is one folder, as any family is."""
