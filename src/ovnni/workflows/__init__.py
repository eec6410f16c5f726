"""What the commands and the Python functions both call."""
