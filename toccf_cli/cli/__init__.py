"""Declares the Click commands, which parse flags, call a workflow and print its result."""
