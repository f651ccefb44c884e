"""Device activity, and ops where there is no recorder, from torch's own tracing library."""
