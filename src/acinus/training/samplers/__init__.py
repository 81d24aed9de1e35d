"""Sources of augmented training batches."""
