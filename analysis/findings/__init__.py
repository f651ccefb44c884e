"""What is slow, on which line, what it costs and what to do."""
