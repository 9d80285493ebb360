"""Estimates the probability that a user chooses an item in the next period."""
