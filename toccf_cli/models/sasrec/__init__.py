"""`sasrec`, written against the public API alone, as a user's own model would be."""
