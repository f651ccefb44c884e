"""The report to share."""
