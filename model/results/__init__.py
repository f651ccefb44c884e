"""The rows that analyses give and traces store."""
