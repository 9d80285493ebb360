"""Reads rows from PostgreSQL, SQLite and DuckDB, and writes lists of recommendations to them."""
