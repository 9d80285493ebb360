"""Ranks items, scores the lists, and computes intervals and significance tests."""
