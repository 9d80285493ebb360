"""Events, the view before a moment, splits and the audit."""
