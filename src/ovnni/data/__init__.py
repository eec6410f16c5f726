"""Benchmarks, and one loader for each format."""
