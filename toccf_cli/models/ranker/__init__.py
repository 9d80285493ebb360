"""`ranker`: candidates from cheap models, ordered by trees that learnt from earlier cuts."""
