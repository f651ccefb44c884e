"""The output formats, built in or plugged in, and the `Report` that each is given."""
