"""All that runs inside the target. It imports only the standard library and torch."""
