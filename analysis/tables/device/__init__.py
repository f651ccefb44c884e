"""Tables of what the devices did, and what waited for them."""
