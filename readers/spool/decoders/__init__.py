"""A decoder for each kind of record in a spool."""
