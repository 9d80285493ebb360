"""One file per command, as plain functions."""
