"""Turns trials into fitted models, on threads or on a Dask cluster."""
