"""A blend of the families, chosen against the clock."""
