"""The formats: one module for each, whose docstring is its specification."""
