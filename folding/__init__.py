"""Reduces what is too large to hold: a spool while it grows, and many files one at a time."""
