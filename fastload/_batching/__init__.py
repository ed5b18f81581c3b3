"""`Batches`: schedules, state and the pipeline that prefetches."""
