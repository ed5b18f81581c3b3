"""Stages: what a stored field becomes in a batch."""
