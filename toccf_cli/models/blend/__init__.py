"""`blend`: a weighted sum of other models' scores."""
