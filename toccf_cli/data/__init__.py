"""Sources, readers, splits and the Interactions type."""
