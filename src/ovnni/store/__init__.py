"""Trained members and cached features on disk. docs/store.md has the format."""
