"""From sources to one table of samples, then decoding, splits and batches."""
