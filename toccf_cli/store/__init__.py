"""The work directory, and every stored format."""
