"""A lock for each entry, so that one process builds it while the others wait.

A lock is a file that its holder creates, and touches every second. One that has gone untouched is
free again, whether its holder was killed, suspended or cut off. Unlike `flock`, that works between
machines on any file system. Locks only save work: nothing breaks if two processes hold one.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from fastload._kernels.executor import checkpoint

T = TypeVar("T")

# In seconds: how often a lock is touched, when it counts as abandoned, and the longest wait.
HEARTBEAT, PATIENCE, LONGEST_WAIT = 1, 10, 3600


def private(path: str, flags: int) -> int:
    """An opener for `open`, which creates files for this user alone."""
    return os.open(path, flags, 0o600)


def remove(path: str) -> bool:
    with suppress(OSError):
        os.unlink(path)
        return True
    return False


def abandoned(path: str) -> bool:
    try:
        return abs(time.time() - os.stat(path).st_mtime) > PATIENCE
    except FileNotFoundError:
        return False


def with_lock(path: str, work: Callable[[], T], output: str) -> T:
    """Call `work` with the lock held. The file that it writes at `output` is kept alive too.

    This is not a context manager, because Ctrl-C can stop one of those before it lets go.
    """
    pause, deadline = 0.0002, time.monotonic() + LONGEST_WAIT
    while not _create(path):
        if abandoned(path) or time.monotonic() > deadline:
            with suppress(FileNotFoundError):
                os.unlink(path)
        checkpoint()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    try:
        done = threading.Event()
        heart = threading.Thread(target=_beat, args=([path, output], done), daemon=True)
        try:
            # Without a thread, the others only stop waiting sooner.
            with suppress(RuntimeError):
                heart.start()
            return work()
        finally:
            done.set()
            if heart.is_alive():
                heart.join()
    finally:
        remove(path)


def _create(path: str) -> bool:
    with suppress(FileExistsError), open(path, "xb", 0, opener=private):
        return True
    return False


def _beat(paths: list[str], done: threading.Event) -> None:
    while not done.wait(HEARTBEAT):
        for path in paths:
            with suppress(OSError):
                os.utime(path)
