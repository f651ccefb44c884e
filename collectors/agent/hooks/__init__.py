"""Where the agent hooks into torch and Python, and what it notes there."""
