"""Makes lists from a loaded model, and writes them out."""
