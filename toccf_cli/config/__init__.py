"""The config's schema, YAML, and which models a command covers."""
