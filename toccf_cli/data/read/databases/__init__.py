"""PostgreSQL, SQLite and DuckDB, as sources of rows and as places for lists."""
