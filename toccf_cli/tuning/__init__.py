"""Searches for parameters by grid or by TPE, and chooses the winner on `valid`."""
