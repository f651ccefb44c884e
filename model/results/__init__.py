"""The results that a trace carries beside its events."""
