"""SQLite, DuckDB and PostgreSQL behind one interface, which gives and takes Arrow tables."""
