"""Models that are written against the public API: how they are defined, found and run."""
