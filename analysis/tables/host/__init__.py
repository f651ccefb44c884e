"""Tables of what the host did."""
