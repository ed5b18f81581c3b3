"""What a `Loader` needs to know of the job that it is in: its groups, and Accelerate."""
