"""Starts, watches and signals the program, and samples what it uses."""
