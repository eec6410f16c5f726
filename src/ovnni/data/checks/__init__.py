"""What reading every file shows, before anything trains."""
