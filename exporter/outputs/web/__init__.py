"""The HTTP server: its limits, its guards and its routes."""
