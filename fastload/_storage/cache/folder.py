"""A bounded folder of cache entries, which threads, processes and machines share.

NAME                       an entry: its content, then a CRC-32C of its name and that content
state/NAME.used            for a large entry, the size and times at which it was known to be sound
state/NAME.lock            held by the one who builds that entry
state/NAME.RANDOM.partial  an entry being built; its length is the room that it has claimed

An entry was last used at the mtime of its `.used` file, or else at its own. Nothing records who
is reading it, so it may vanish at any time.
"""

import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from errno import ENOSPC
from typing import Any, TypeVar

from fastload._kernels.executor import checkpoint
from fastload._kernels.tfrecord import crc32c
from fastload._storage.cache import locks
from fastload._storage.local import File
from fastload._values.errors import ChangedError

T = TypeVar("T")

CHECKSUM = 4
ENTRY = re.compile(r"[0-9a-f]{40}")
TEMPORARY = re.compile(r"[0-9a-f]{40}\.(lock|[0-9a-f]+\.partial)")
# Large entries leave the rest of the cache to indexes, each of which saves reading a whole file.
LARGE_SHARE = 7 / 8
# Listing a large folder is slow, so a listing is relied on for this many times what it took.
LISTING_LASTS = 50


@dataclass
class _Tally:
    """What this process knows of a folder's size."""

    total: int
    limit: int
    expires: float


_tallies: dict[tuple[str, int | None], _Tally] = {}
# By process, since a forked child may inherit a lock that is held.
_claiming: dict[int, threading.Lock] = {}


class CacheFolder:
    """It makes room only by removing entries that were last used before the time `since`.

    So a job never evicts its own entries, and two jobs can't evict each other's over and over.
    """

    def __init__(self, path: str, since: float) -> None:
        self.path, self.since, self.state = path, since, os.path.join(path, "state")
        self._refused_size, self._refused_until = 0, 0.0

    def entry(self, name: str) -> str:
        return os.path.join(self.path, name)

    def beside(self, name: str, suffix: str) -> str:
        return os.path.join(self.state, f"{name}.{suffix}")

    def read(self, name: str) -> bytes | None:
        """A small entry's content, if it is there and sound."""
        try:
            with open(self.entry(name), "rb", 0) as file:
                data = file.read()
        except OSError:
            return None
        content = data[:-CHECKSUM]
        if data[-CHECKSUM:] != crc32c(content, crc32c(name.encode())).to_bytes(CHECKSUM, "little"):
            return None
        _touch(self.entry(name))
        return content

    def open(self, name: str, shown_as: str | None) -> File | None:
        """A large entry, if it is there and sound. It is read through only if it has changed."""
        with suppress(OSError, ChangedError):
            file = File(self.entry(name), shown_as)
            with suppress(OSError), open(self.beside(name, "used"), "rb") as used:
                if used.read() == repr(file.inode.fingerprint).encode():
                    _touch(used.name)
                    return file
            if file.inode.kind == "file" and _sound(file, name):
                self._vouch(name, file)
                return file
        return None

    def _vouch(self, name: str, file: File) -> None:
        with suppress(OSError), open(self.beside(name, "used"), "wb", opener=locks.private) as used:
            used.write(repr(file.inode.fingerprint).encode())
        _touch(self.beside(name, "used"))

    def get(
        self,
        name: str,
        find: Callable[[], T | None],
        build: Callable[[], Iterable[Any]],
        size: int,
        large: bool,
    ) -> T | None:
        """Build an entry of about `size` bytes, unless another process does, and `find` it."""
        if (limit := chosen_limit()) is not None and size + CHECKSUM > limit:
            return None
        partial = self.beside(name, f"{os.urandom(6).hex()}.partial")
        build_failed = False

        def chunks() -> Iterator[memoryview]:
            nonlocal build_failed
            try:
                for buffer in build():
                    if (view := memoryview(buffer)).nbytes:
                        yield view.cast("B") if view.c_contiguous else memoryview(view.tobytes())
            except OSError:
                build_failed = True
                raise

        def find_or_build() -> T | None:
            if (found := find()) is not None:
                return found
            self.remove(name)  # A damaged file would take up the room of its successor.
            self._write(name, partial, chunks(), size, large)
            return find()

        try:
            for folder in (self.path, self.state):
                os.makedirs(folder, 0o700, exist_ok=True)
            return locks.with_lock(self.beside(name, "lock"), find_or_build, partial)
        except OSError:
            if build_failed:
                raise
            return find()

    def _write(
        self, name: str, partial: str, chunks: Iterable[memoryview], size: int, large: bool
    ) -> None:
        share, crc = LARGE_SHARE if large else 1, crc32c(name.encode())
        try:
            with open(partial, "xb", opener=locks.private) as file:

                def claim(length: int, claimed: int) -> int:
                    with _claiming.setdefault(os.getpid(), threading.Lock()):
                        self._make_room(length - claimed, share)
                        return file.truncate(length)

                claimed = claim(size + CHECKSUM, 0) if size else 0
                for chunk in chunks:
                    if (length := file.tell() + len(chunk) + CHECKSUM) > claimed:
                        claimed = claim(length, claimed)
                    crc = crc32c(chunk, crc)
                    file.write(chunk)
                    file.flush()  # A forked child would write what is buffered a second time.
                file.write(crc.to_bytes(CHECKSUM, "little"))
                file.truncate()
                if large:
                    os.fsync(file.fileno())
            # File times are coarse. A later write to a large entry must not leave the same one.
            os.utime(partial, (time.time() - (2 if large else 0),) * 2)
            os.replace(partial, self.entry(name))
            if large:
                self._vouch(name, File(self.entry(name), None))
        except BaseException:
            locks.remove(partial)
            raise

    def _make_room(self, size: int, share: float) -> None:
        key, start = (self.path, chosen_limit()), time.monotonic()
        tally = _tallies.get(key)
        if not tally or start > tally.expires or tally.total + size > tally.limit * share:
            if start < self._refused_until and size >= self._refused_size:
                raise OSError(ENOSPC, "the cache has no room")
            total, limit = self._evict(size, share)
            expires = start + (time.monotonic() - start) * LISTING_LASTS
            tally = _tallies[key] = _Tally(total, limit, expires)
            if total + size > limit * share:
                self._refused_size, self._refused_until = size, expires
                raise OSError(ENOSPC, "the cache has no room")
        # Other processes may be adding entries too, so the next listing comes well before need.
        tally.total += 4 * size

    def _evict(self, size: int, share: float) -> tuple[int, int]:
        """Make room for `size` bytes if that can be done. Return the total size and the bound."""
        claims = self._remove_abandoned()
        entries = self.entries()
        total = sum(status.st_size for status in entries.values())
        written = sum(getattr(status, "st_blocks", 0) * 512 for status in claims)
        limit = self.limit(total + written)
        total += sum(status.st_size for status in claims)
        room = int(limit * share) - size
        if total <= room:
            return total, limit
        used = {name: self._last_use(name, status) for name, status in entries.items()}
        idle = sorted((name for name in used if used[name] < self.since), key=used.__getitem__)
        if total - sum(entries[name].st_size for name in idle) > room:
            return total, limit
        for name in idle:
            # A margin spares the entries to come a listing each.
            if total <= room and total - entries[name].st_size < room - limit // 16:
                break
            if self.remove(name):
                total -= entries[name].st_size
        return total, limit

    def _last_use(self, name: str, status: os.stat_result) -> float:
        try:
            return os.stat(self.beside(name, "used")).st_mtime
        except OSError:
            return status.st_mtime

    def _remove_abandoned(self) -> list[os.stat_result]:
        """Remove what dead processes left behind, and return the partial files of live ones."""
        claims = []
        for name in filter(TEMPORARY.fullmatch, _names(self.state)):
            path = os.path.join(self.state, name)
            if locks.abandoned(path):
                locks.remove(path)
            elif name.endswith(".partial"):
                with suppress(FileNotFoundError):
                    claims.append(os.stat(path))
        return claims

    def entries(self) -> dict[str, os.stat_result]:
        found = {}
        for name in filter(ENTRY.fullmatch, _names(self.path)):
            with suppress(FileNotFoundError):
                status = os.lstat(self.entry(name))
                if stat.S_ISREG(status.st_mode):
                    found[name] = status
        return found

    def remove(self, name: str) -> bool:
        locks.remove(self.beside(name, "used"))
        return locks.remove(self.entry(name))

    def clear(self) -> list[int]:
        """Remove every entry, and return their sizes."""
        self._remove_abandoned()
        return [status.st_size for name, status in self.entries().items() if self.remove(name)]

    def limit(self, used: int) -> int:
        if (limit := chosen_limit()) is not None:
            return limit
        folder = self.path
        while not os.path.exists(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return (shutil.disk_usage(folder).free + used) // 2


def _sound(file: File, name: str) -> bool:
    crc, size, step = crc32c(name.encode()), file.size - CHECKSUM, 1 << 20
    for offset in range(0, size, step):
        crc = crc32c(file.read(min(step, size - offset), offset), crc)
        checkpoint()
    return size >= 0 and file.read(CHECKSUM, size) == crc.to_bytes(CHECKSUM, "little")


def _touch(path: str) -> None:
    # The time is given because the system's own may lag behind `since`.
    with suppress(OSError):
        os.utime(path, (time.time(),) * 2)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def chosen_limit() -> int | None:
    text = os.environ.get("FASTLOAD_CACHE_BYTES", "").strip()
    if text and not text.isdecimal():
        raise ValueError(
            f"FASTLOAD_CACHE_BYTES must be a whole number of bytes, such as 50000000000, "
            f"not {text!r}"
        )
    return int(text) if text else None
