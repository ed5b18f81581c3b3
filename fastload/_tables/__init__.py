"""Row sources over bytes. docs/architecture.md follows a read through these modules."""
