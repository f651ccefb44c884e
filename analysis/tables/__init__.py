"""The result tables. Any `Table` that a file in here declares is in every output: see `table.py`."""
