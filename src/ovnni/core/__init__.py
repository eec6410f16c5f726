"""The vocabulary and the plumbing that every layer shares."""
