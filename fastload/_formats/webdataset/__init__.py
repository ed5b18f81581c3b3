"""WebDataset: samples as consecutive members of a tar."""
