"""From a `Trace` to its tables and findings, and from several summaries to one or to their difference."""
