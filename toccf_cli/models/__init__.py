"""Each model has a file or a folder here, and `registry` lists them all."""
