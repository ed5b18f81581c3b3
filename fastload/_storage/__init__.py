"""Getting at bytes: files with their read hints, buffers, pipes, compression and the cache."""
