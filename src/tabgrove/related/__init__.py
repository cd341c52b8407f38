"""Columns from related tables, as they were at each row's time. DuckDB computes them."""
