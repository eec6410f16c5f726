"""Saved models: writing and loading them, predictions for files, and export."""
