"""Grids, TPE, and choosing a winner on `valid`."""
