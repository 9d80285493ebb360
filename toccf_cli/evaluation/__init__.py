"""Top-K ranking, metrics and statistics."""
