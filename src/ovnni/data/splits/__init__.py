"""From a corpus to a data plan: groups of related images, and the splits that keep them whole."""
