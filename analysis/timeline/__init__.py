"""What analyses share: nesting, the joins between host and device, steps and the critical path."""
