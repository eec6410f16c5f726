"""Post-hoc detectors, a file for each. A new file here is found by itself."""
