"""Reads a Chrome trace, ours or anyone's."""
