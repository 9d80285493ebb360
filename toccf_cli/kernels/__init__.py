"""All Numba code lives here. It works on bare arrays, and imports nothing else from toccf."""
