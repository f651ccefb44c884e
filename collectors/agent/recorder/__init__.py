"""The native recorder of ops, and the Python that drives it."""
