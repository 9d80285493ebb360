"""Defines events, views, tasks and splits, and audits a prepared data set."""
