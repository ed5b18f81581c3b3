"""Regular files: opened with a read hint, few at a time, and watched for changes."""

import mmap
import os
import sys
from contextlib import suppress
from itertools import count
from threading import get_ident
from typing import Any
from weakref import WeakSet

from fastload._io.inputs import Seekable
from fastload._io.machine import system
from fastload._kernels.origin import WATCHES, Origin
from fastload._kernels.tfrecord import crc32c
from fastload._values.errors import ChangedError

# With the few that each thread is using, this stays under macOS's default limit of 256.
MOST_OPEN = 128
# Of those, the ones that gathers may keep. Further files are opened for each gather: with random
# rows, closing one file to make room for another would gain nothing.
MOST_KEPT = 96
# A source of more files than this keeps none, which leaves room for the others.
CROWD = 64
SAMPLES, SAMPLE_SIZE = 8, 4096

# Shared by the whole process, and without a lock, which a fork could leave held. Dropping an entry
# is always safe: a handle closes when the last kernel that uses it lets go.
# It is a plain dict because an OrderedDict's updates aren't atomic when a handle closes inside one.
_open: dict[tuple[int, bool, int], Origin] = {}
_kept: WeakSet[object] = WeakSet()
_serials = count()


def _hinted() -> bool:
    return os.environ.get("FASTLOAD_READ_HINTS") != "0"


def _make_room() -> None:
    # Another thread may change the table between two steps. The next call then does this work.
    with suppress(RuntimeError, StopIteration):
        for _ in range(len(_open) + min(len(_kept), MOST_KEPT) - MOST_OPEN):
            _open.pop(next(iter(_open)), None)


class _Handle:
    number: int | None = None

    def __init__(self, location: str, path: str | None, sequential: bool) -> None:
        self.path, self._close = path, system.close
        self.number = system.open_for_reading(location, sequential if _hinted() else None)

    def shrank(self) -> Exception:
        return ChangedError("the file shrank after it was opened. Open it again.", self.path)

    def __del__(self) -> None:
        if self.number is not None:
            self._close(self.number)


class File(Seekable):
    """The file at `location`, which messages call `path`. It may be a copy of that file."""

    mapped = False
    _held: Origin | None = None

    def __init__(
        self, location: str, path: str | None, status: os.stat_result, original: bool = True
    ) -> None:
        self.location, self.path, self.size, self.status = location, path, status.st_size, status
        self.original = original
        self._serial, self._origins = next(_serials), _open
        self._keys: set[tuple[int, bool, int]] = set()
        self._head: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Inode numbers and ctimes may differ on another machine that mounts the same file.
        stamps = (self.size, self.status.st_mtime_ns)
        return _reopened, (self.location, self.path, stamps, self.mapped)

    def origin(self, sequential: bool = True) -> Origin:
        # A hint and the read-ahead state belong to a handle, so each scan needs its own.
        shared = not sequential and (self.mapped or system.THREADS_SHARE_HANDLES)
        key = (self._serial, sequential, 0 if shared else get_ident())
        if self.mapped:
            self.check()  # Touching a mapped page past the file's end kills the process.
        origin = _open.get(key)
        if origin is None:
            origin = _open.setdefault(key, self._reopen(sequential))
            self._keys.add(key)
            _make_room()
        return origin

    def frugal_origin(self, crowded: bool) -> Origin:
        if origin := self._held:
            return origin
        by_path = Origin.of_path(os.fsencode(self.location), self.size, _hinted())
        origin = by_path.mapped() if self.mapped else None
        if not self.mapped and WATCHES and not crowded and len(_kept) < MOST_KEPT:
            origin = self._reopen(False)
            _kept.add(origin.owner)
            _make_room()
        if origin:
            self.check()  # What was opened must be this file, and not one that took its place.
            self._held = origin
        return origin or by_path

    def files(self) -> list[tuple[str, os.stat_result]]:
        return [(self.location, self.status)]

    def _reopen(self, sequential: bool) -> Origin:
        try:
            if self.mapped and self.size and not sequential:
                with open(self.location, "rb") as file:
                    pages = mmap.mmap(file.fileno(), self.size, access=mmap.ACCESS_READ)
                if sys.platform != "win32":
                    pages.madvise(mmap.MADV_RANDOM)
                return Origin.of_memory(pages)
            handle = _Handle(self.location, self.path, sequential)
        except (OSError, ValueError):
            self.check()
            raise
        assert handle.number is not None
        return Origin.of_file(handle, handle.number, self.size, not sequential and _hinted())

    def remember(self, head: bytes) -> None:
        self._head = len(head), crc32c(head)

    def check(self) -> None:
        """Called after each read, so that a change during the read is caught too."""
        was = self.status
        try:
            now = os.stat(self.location)
        except FileNotFoundError:
            raise self._changed("was removed") from None
        if now.st_size != was.st_size:
            raise self._changed(f"went from {was.st_size:,} to {now.st_size:,} bytes")
        if now.st_mtime_ns != was.st_mtime_ns or now.st_ino != was.st_ino:
            raise self._changed("was replaced or rewritten")
        if now.st_ctime_ns != was.st_ctime_ns:
            # A chmod or a new hard link, which are harmless, or a rewrite that restored the mtime.
            with open(self.location, "rb") as file:
                if self._head and crc32c(file.read(self._head[0])) != self._head[1]:
                    raise self._changed("was rewritten")
            self.status = now

    def _changed(self, how: str) -> Exception:
        self.close()  # A handle may be to another file, and this one may yet be put back.
        what = "the file" if self.original else f"its copy at {self.location}"
        return self.error(f"{what} {how} after it was opened. Open it again.", kind=ChangedError)

    def identity(self) -> tuple[str, str]:
        # No program can restore a ctime. Windows has none, so some content is sampled too.
        status, sample = self.status, 0
        last = max(0, self.size - SAMPLE_SIZE)
        for offset in sorted({last * k // (SAMPLES - 1) for k in range(SAMPLES)}):
            sample = crc32c(self.read(SAMPLE_SIZE, offset), sample)
        stamps = (self.size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, sample)
        return os.path.realpath(self.location), repr(stamps)

    def close(self) -> None:
        super().close()
        self._held = None
        # Several threads get here at once when they all find the file changed.
        keys, self._keys = self._keys, set()
        for key in list(keys):
            self._origins.pop(key, None)

    __del__ = close


def _reopened(location: str, path: str | None, stamps: tuple[int, int], mapped: bool) -> File:
    file = File(location, path, os.stat(location))
    file.mapped = mapped
    if stamps != (file.size, file.status.st_mtime_ns):
        raise file._changed("was replaced or rewritten")
    return file
