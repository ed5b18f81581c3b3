"""Loads in which each field has a shape of its own, as a checkpoint's tensors do."""
