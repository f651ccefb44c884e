"""The one model that readers fill and that analyses and exporters use."""
