"""Counts the program's steps, and records only those that were asked for."""
