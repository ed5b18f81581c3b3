"""Opening and locking files on Linux, macOS and their relatives."""

import fcntl
import os
import resource
import sys
from contextlib import suppress

assert sys.platform != "win32"  # for type checkers

# Reads on one descriptor don't wait for each other.
THREADS_SHARE_HANDLES = True
# macOS has no posix_fadvise, and Python has no name for this command.
F_RDAHEAD = 45


def open_for_reading(path: str, sequential: bool | None) -> int:
    """Open with the hint for a scan, for random access, or (None) with neither."""
    # O_NONBLOCK does nothing to a regular file, but a pipe put in its place would hang the open.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if sequential is not None:
        try:
            if hasattr(os, "posix_fadvise"):
                advice = os.POSIX_FADV_SEQUENTIAL if sequential else os.POSIX_FADV_RANDOM
                os.posix_fadvise(descriptor, 0, 0, advice)
            elif sys.platform == "darwin":
                fcntl.fcntl(descriptor, F_RDAHEAD, int(sequential))
        except OSError:
            pass  # A hint is only a hint.
    return descriptor


close = os.close


def lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def unlock(descriptor: int) -> None:
    # Closing isn't enough: a child forked meanwhile would go on holding the lock.
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def sync_directory(path: str) -> None:
    """Make a rename durable, where the file system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def cache_home() -> str:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)


def physical_memory() -> int:
    """The machine's memory, or as much of it as `ulimit -v` allows."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    return whole if allowed == resource.RLIM_INFINITY else min(whole, allowed)
