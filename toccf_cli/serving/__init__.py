"""From a loaded model to lists."""
