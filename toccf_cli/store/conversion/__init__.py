"""Brings what earlier releases stored up to the present format. No other code knows of them."""
