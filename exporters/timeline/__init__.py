"""The Chrome trace, with the tracks, frames, counters and marks that a viewer shows."""
