"""The endings of compressed traces, which are read and written alike."""

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
