"""From users' bytes to events and tables."""
