"""Architectures, their initialisation, and packing."""
