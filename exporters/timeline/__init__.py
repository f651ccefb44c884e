"""Formats that hold every event."""
