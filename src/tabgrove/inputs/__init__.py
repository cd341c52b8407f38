"""Everything that is derived from a table inside a fold, from its training rows alone."""
