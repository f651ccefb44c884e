"""A file per output format, behind the protocol in `protocol.py`."""
