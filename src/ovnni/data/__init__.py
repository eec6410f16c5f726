"""From files to a benchmark: reading, checking, splitting and augmenting."""
