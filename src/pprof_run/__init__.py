"""Profile an unmodified PyTorch program."""
