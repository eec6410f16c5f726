"""The command line, and the only importer of Hydra."""
