"""Compiles, tries and caches the native parts."""
