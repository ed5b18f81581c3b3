"""Copies in the system's temporary folder, for streams that the cache doesn't take.

A process keeps its copies in one folder, which it locks, so that a later run can tell a folder
whose process was killed, and remove it. Files without names would need no such care, but each
would hold a descriptor, and a dataset may have thousands.
"""

import functools
import glob
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress

from fastload._core.source import ByteSource
from fastload._storage.cache import locks
from fastload._storage.local import File, copy_of

PREFIX = "fastload-copies-"


class _Scratch:
    """A locked folder within `parent`, which lasts for as long as this object does."""

    def __init__(self, parent: str) -> None:
        _remove_abandoned(parent)
        self.folder = tempfile.mkdtemp(prefix=PREFIX, dir=parent)
        # Finalizers run in reverse, so the lease is closed first, as Windows needs.
        weakref.finalize(self, _remove, shutil.rmtree, self.folder, os.getpid())
        # A lease of one name is never rewritten, so it needs no gate.
        locks.Lease(self.folder, gate="").add("copies", self)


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
    copy = copy_of(source.inode, location, source.path)
    weakref.finalize(copy, _remove, os.unlink, location, process, scratch)
    return copy


def _remove(remove: Callable[[str], None], path: str, creator: int, *_kept: object) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            remove(path)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    """It runs once in a process, since the temporary folder may be slow to list."""
    for lease in glob.glob(os.path.join(glob.escape(parent), f"{PREFIX}*", "*.lease")):
        folder = os.path.dirname(lease)
        with suppress(OSError):
            # An empty lease is still being made, and may not be locked yet.
            is_whole = os.path.getsize(lease) and not os.path.islink(folder)
            if is_whole and locks.remove_if_abandoned(lease, math.inf):
                shutil.rmtree(folder)
