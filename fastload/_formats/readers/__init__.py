"""The readers that several formats share, one for each way of laying out records."""
