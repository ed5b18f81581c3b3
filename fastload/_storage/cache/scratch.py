"""Copies in the system's temporary folder, for streams that the cache doesn't take.

A process keeps its copies in one folder, which it locks, so that a later run can tell a folder
whose process was killed, and remove it. Files without names would need no such care, but each
would hold a descriptor, and a dataset may have thousands.
"""

import functools
import glob
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress

from fastload._core.source import ByteSource
from fastload._storage.local import File

if sys.platform != "win32":
    import fcntl

PREFIX = "fastload-copies-"


class _Scratch:
    """A locked folder within `parent`, which lasts for as long as this object does."""

    def __init__(self, parent: str) -> None:
        _remove_abandoned(parent)
        self.folder = tempfile.mkdtemp(prefix=PREFIX, dir=parent)
        # Finalizers run in reverse, so the lock is closed first, as Windows needs.
        weakref.finalize(self, _remove, shutil.rmtree, self.folder, os.getpid())
        lock = os.open(os.path.join(self.folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, lock)
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
        os.write(lock, b"locked")


_in_use = weakref.WeakValueDictionary[tuple[int, str], _Scratch]()


def temporary_copy(source: ByteSource, chunks: Iterable[memoryview]) -> File:
    """A file of these chunks of `source`, which is removed when the result is dropped."""
    process, parent = key = os.getpid(), tempfile.gettempdir()
    scratch = _in_use[key] = _in_use.get(key) or _Scratch(parent)
    descriptor, location = tempfile.mkstemp(dir=scratch.folder)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(chunks)
    except BaseException:
        _remove(os.unlink, location, process)
        del scratch  # The traceback would keep the folder.
        raise
    copy = File(location, source.path)
    copy.answer_for(source.inode)
    weakref.finalize(copy, _remove, os.unlink, location, process, scratch)
    return copy


def _remove(remove: Callable[[str], None], path: str, creator: int, *_kept: object) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            remove(path)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    """It runs once in a process, since the temporary folder may be slow to list."""
    for path in glob.glob(os.path.join(glob.escape(parent), f"{PREFIX}*", "lock")):
        folder = os.path.dirname(path)
        with suppress(OSError):
            # An empty lock is still being made.
            if os.path.islink(folder) or not os.path.getsize(path):
                continue
            # Each of these fails while the folder's process is alive.
            if sys.platform == "win32":
                os.unlink(path)
            else:
                with open(path, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
