"""From trials to fits, on threads or on Dask."""
