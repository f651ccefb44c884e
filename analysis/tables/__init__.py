"""The result tables, a file for each."""
