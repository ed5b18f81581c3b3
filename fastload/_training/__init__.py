"""Random access and epochs: `open`, `Dataset` and `Batches`."""
