"""Reads a spool, a piece at a time."""
