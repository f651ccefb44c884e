"""Pure functions from a `Trace` to result tables."""
