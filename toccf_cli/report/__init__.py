"""Turns results into tables, figures and an HTML report."""
