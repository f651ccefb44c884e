"""The output formats, behind the protocol in `registry.py`."""
