"""What is slow, on which line, what it costs and what to do. A file for each rule: see docs/findings.md."""
