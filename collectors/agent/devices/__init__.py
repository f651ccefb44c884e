"""The sources of device activity, and when each starts."""
