"""Manages the work directory, and reads and writes every stored format."""
