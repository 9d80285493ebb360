"""A plugin is a model that a user writes against the public API. This package runs them."""
