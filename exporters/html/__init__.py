"""The report to share, as one HTML file."""
