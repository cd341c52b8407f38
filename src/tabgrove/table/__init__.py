"""Files and frames to typed columns, and typed columns to arrays."""
