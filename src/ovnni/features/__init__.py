"""Running networks over splits: batches, samples of their outputs, and the trunks' cache."""
