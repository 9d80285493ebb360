"""Time-aware top-N recommendation experiments."""
