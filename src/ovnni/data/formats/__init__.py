"""A loader for each format."""
