"""`blend` is a weighted sum of other models' scores."""
