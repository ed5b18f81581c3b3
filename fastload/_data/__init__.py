"""From sources to datasets, their views and their batches."""
