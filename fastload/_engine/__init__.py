"""One read path for every format: plan, locate, fetch, then decode and place.

docs/architecture.md follows a read through these modules.
"""
