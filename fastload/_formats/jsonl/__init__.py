"""JSON Lines, and files that are one JSON array of objects."""
