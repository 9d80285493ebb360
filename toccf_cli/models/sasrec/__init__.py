"""`sasrec` is written against the public API alone, just as a plugin would be."""
