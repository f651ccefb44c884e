"""Launch and watch the target, and build the recorder for its torch."""
