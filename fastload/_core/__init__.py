"""The five interfaces, and what they share: the schema, options, damage and the pool of threads."""
