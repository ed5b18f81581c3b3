from places import bucket, disk, place, shared_server  # noqa: F401
