"""Thresholds, the evaluation loop with its callbacks, and intervals."""
