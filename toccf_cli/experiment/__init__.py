"""The steps of an experiment as plain functions, their config and the work directory."""
