"""A bounded folder of cache entries, which threads and processes share.

NAME                       an entry: its content, then a CRC-32C of its name and that content
state/fastload.total       the entries' total size; its lock is the gate to every change
state/fastload.used        the entries' names in order of use, the latest last
state/RANDOM.lease         the names that one process holds
state/NAME.lock            locked by the one who builds that entry
state/NAME.RANDOM.partial  an entry being built; its length is the room that it has claimed

A lease, lock or partial file that nobody has locked was left by a process that died.
"""

import hashlib
import os
import re
import shutil
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from errno import EACCES, ENOSPC, EPERM, EROFS
from functools import partial
from io import FileIO
from typing import Any, NamedTuple, NoReturn

from fastload._kernels.executor import checkpoint
from fastload._kernels.tfrecord import crc32c
from fastload._storage.cache import locks

# Part of every entry's name, so that releases with different entries can share a folder.
VERSION = 2
CHECKSUM = 4
LINE = 41
HOUR, WEEK = 3600, 7 * 24 * 3600
ENTRY = re.compile(r"[0-9a-f]{40}")
TEMPORARY = re.compile(r"\.?([0-9a-f]{40})\.(lease|lock|[0-9a-f]+\.partial)")


class Usage(NamedTuple):
    """A number of entries, their size on disk, and the cache's bound, both in bytes."""

    entries: int
    size: int
    limit: int


@dataclass(frozen=True, eq=False)
class CacheEntry:
    """The first `size` bytes of the file at `path`, which stays as it is while this is alive."""

    path: str
    size: int

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of a cache entry would not hold its file; find it again by its key")


class _Holdings:
    """What this process holds in one folder, and what it has learned about that folder."""

    def __init__(self, lease: locks.Lease) -> None:
        self.lease = lease
        self.entries: weakref.WeakValueDictionary[str, CacheEntry] = weakref.WeakValueDictionary()
        self.verified: dict[str, tuple[int, int, int]] = {}
        self.crowded_until, self.crowded_with = 0.0, 0


_holdings: dict[str, _Holdings] = {}


class CacheFolder:
    """The entries in `folder`. A key is any string, and always stands for the same content.

    It adds an entry only if all of them then fit in this `share` of the bound.
    """

    def __init__(self, folder: str, share: float = 1) -> None:
        self.folder, self._share = os.path.abspath(folder), share
        self._state = os.path.join(self.folder, "state")
        self._gate = os.path.join(self._state, "fastload.total")
        self._journal = os.path.join(self._state, "fastload.used")
        self._swept = False

    def find(self, key: str) -> CacheEntry | None:
        """The entry for `key`, if there is a sound one."""
        if not self._swept:
            self._swept = True
            with suppress(OSError):
                locks.with_lock(self._gate, lambda _: self._sweep(), keep=True)
        with suppress(OSError):
            return self._find(_name(key))
        return None

    def get(
        self, key: str, build: Callable[[], Iterable[Any]], size_hint: int | None = None
    ) -> CacheEntry | None:
        """The entry for `key`, made from the buffers that `build` gives if there is none yet.

        One caller builds while the others wait. None means that the folder can't be written or
        has no room. With `size_hint`, the expected size, that is found out before `build` runs.
        """
        bound = _chosen_limit()
        if entry := self.find(key):
            return entry
        name, size = _name(key), (size_hint or 0) + CHECKSUM
        if bound is not None and size > bound:
            return None
        build_errors = []

        def buffers() -> Generator[memoryview, None, None]:
            try:
                for buffer in build():
                    if (view := memoryview(buffer)).nbytes:
                        yield view.cast("B") if view.c_contiguous else memoryview(view.tobytes())
            except OSError as error:
                build_errors.append(error)
                raise

        try:
            self._create()
            with closing(buffers()) as content:
                lock = os.path.join(self._state, f"{name}.lock")
                return locks.with_lock(lock, lambda _: self._build(name, content, size))
        except OSError:
            if build_errors:
                raise
            return None
        finally:
            build_errors.clear()

    def usage(self) -> Usage:
        """What the cache holds now."""
        sizes = self._sizes()
        return Usage(len(sizes), sum(sizes.values()), self._limit(sum(sizes.values())))

    def clear(self) -> Usage:
        """Remove every entry that nobody holds, and return what was removed."""
        limit = self._limit(0)
        if not os.path.isdir(self.folder):
            return Usage(0, 0, limit)

        def remove_all(gate: FileIO) -> Usage:
            sizes, unheld = self._survey()
            gone = [sizes.pop(name) for name in unheld if locks.remove(self._path(name))]
            self._record(gate, sizes)
            return Usage(len(gone), sum(gone), self._limit(sum(sizes.values())))

        self._create()
        return locks.with_lock(self._gate, remove_all, keep=True)

    @property
    def _mine(self) -> _Holdings:
        return _holdings.get(self.folder) or _holdings.setdefault(
            self.folder, _Holdings(locks.Lease(self._state, self._gate))
        )

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _create(self) -> None:
        for folder in (self.folder, self._state):
            os.makedirs(folder, 0o700, exist_ok=True)

    def _find(self, name: str) -> CacheEntry | None:
        path, mine = self._path(name), self._mine
        if not os.path.isfile(path):
            return None
        stamp = _stamp(path)
        known = mine.verified.get(name) == stamp
        if known and (entry := mine.entries.get(name)):
            self._note_use(name)
            return entry
        if not (known and _settled(stamp)) and not _sound(path, name, stamp[0] - CHECKSUM):
            return None

        def hold(_: FileIO) -> CacheEntry | None:
            return self._hold(name) if _stamp(path) == stamp else None

        try:
            self._create()
            return locks.with_lock(self._gate, hold, keep=True)
        except OSError as error:
            # A folder that was filled beforehand may be read-only, and can't take a lease.
            if error.errno not in (EACCES, EPERM, EROFS):
                raise
            return self._hold(name, leased=False)

    def _hold(self, name: str, *, leased: bool = True) -> CacheEntry:
        stamp, mine = _stamp(self._path(name)), self._mine
        entry = CacheEntry(self._path(name), stamp[0] - CHECKSUM)
        if leased:
            mine.lease.add(name, entry)
            self._note_use(name)
        mine.verified[name], mine.entries[name] = stamp, entry
        return entry

    def _build(self, name: str, content: Iterable[memoryview], size: int) -> CacheEntry | None:
        # An entry can be evicted at any moment until it is held.
        with suppress(FileNotFoundError):
            if entry := self._find(name):
                return entry
        self._sweep(name)
        # A damaged file goes first, so that it doesn't take up the room of its successor.
        if os.path.lexists(self._path(name)):
            locks.with_lock(self._gate, partial(self._discard, name), keep=True)
        process = os.getpid()
        path = os.path.join(self._state, f"{name}.{os.urandom(6).hex()}.partial")
        try:
            entry = locks.with_lock(path, partial(self._write, name, content, size))
            return entry or self._find(name)
        except BaseException:
            if os.getpid() == process:
                locks.remove(path)
            raise

    def _discard(self, name: str, gate: FileIO) -> None:
        if name in self._held():
            raise FileExistsError(f"{self._path(name)} is damaged, but still in use")
        gate.truncate(0)  # The total is counted again when it is next needed.
        with suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def _write(
        self, name: str, content: Iterable[memoryview], size: int, file: FileIO
    ) -> CacheEntry | None:
        crc = crc32c(name.encode())
        room = locks.with_lock(self._gate, partial(self._claim, file, size, 0), keep=True)
        for view in content:
            if (size := file.tell() + len(view) + CHECKSUM) > room:
                claim = partial(self._claim, file, size, size // 8)
                room = locks.with_lock(self._gate, claim, keep=True)
            crc = crc32c(view, crc)
            _write_all(file, view)
        _write_all(file, memoryview(crc.to_bytes(CHECKSUM, "little")))
        size = file.truncate()

        def publish(gate: FileIO) -> CacheEntry | None:
            # Without locks, another process may have built it meanwhile.
            if os.path.lexists(self._path(name)):
                return None
            # The total goes first: one that is too high is mended as soon as it matters.
            if (total := _read_total(gate)) is not None:
                _write_total(gate, total + size)
            file.close()
            os.rename(file.name, self._path(name))
            return self._hold(name)

        return locks.with_lock(self._gate, publish, keep=True)

    def _claim(self, file: FileIO, size: int, extra: int, gate: FileIO) -> int:
        """Lengthen a partial file to `size`, and by as much of `extra` as needs no eviction."""
        needed, written = size, file.tell()
        for name in os.listdir(self._state):
            path = os.path.join(self._state, name)
            if name.endswith(".partial") and TEMPORARY.fullmatch(name) and path != file.name:
                with suppress(FileNotFoundError):
                    stat = os.stat(path)
                    needed += stat.st_size
                    written += getattr(stat, "st_blocks", stat.st_size // 512) * 512
        total = _read_total(gate)
        if total is None or total + needed > self._limit(total + written):
            if self._sweep():
                return self._claim(file, size, extra, gate)
            total = self._evict(gate, needed, written)
        spare = self._limit(total + written) - total - needed
        return file.truncate(size + max(0, min(extra, spare // 2)))

    def _evict(self, gate: FileIO, needed: int, written: int) -> int:
        """Make room for `needed` bytes beside the entries, and return their new total."""
        mine = self._mine
        if time.monotonic() < mine.crowded_until and len(mine.entries) >= mine.crowded_with:
            raise OSError(ENOSPC, "the cache is full of entries that are in use")
        sizes, unheld = self._survey()
        total, evictable = sum(sizes.values()), sum(sizes[name] for name in unheld)
        limit = self._limit(total + written)
        # Listing a large folder is slow. So each listing frees a margin for the entries to come,
        # and where no margin can be had, the next listing has to wait.
        room, margin = limit - needed, limit // 32
        if total - evictable > limit - margin:
            mine.crowded_until = time.monotonic() + len(sizes) // 1000 * 0.2
            mine.crowded_with = len(mine.entries) * 31 // 32
        for name in unheld if total - evictable <= room < total else []:
            if total <= room and total - sizes[name] < room - margin:
                break
            if locks.remove(self._path(name)):
                total -= sizes.pop(name)
        self._record(gate, sizes)
        if total > room:
            raise OSError(ENOSPC, "the cache has no room")
        return total

    def _limit(self, used: int) -> int:
        if (limit := _chosen_limit()) is not None:
            return int(limit * self._share)
        folder = self.folder
        while not os.path.exists(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return int((shutil.disk_usage(folder).free + used) // 2 * self._share)

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder) as files:
            for file in files:
                if ENTRY.fullmatch(file.name) and file.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        sizes[file.name] = file.stat().st_size
        return sizes

    def _survey(self) -> tuple[dict[str, int], list[str]]:
        """Every entry's size, and the entries that nobody holds, least recently used first."""
        # Earlier releases kept these beside the entries, and locked only the lock file.
        for match in filter(None, map(TEMPORARY.fullmatch, os.listdir(self.folder))):
            lock = self._path(f"{match[1]}.lock")
            if not os.path.exists(lock) or locks.remove_if_abandoned(lock, 0):
                locks.remove(self._path(match[0]))
        sizes, ranks = self._sizes(), {name: n for n, name in enumerate(_words(self._journal))}
        return sizes, sorted(sizes.keys() - self._held(), key=lambda name: ranks.get(name, -1))

    def _held(self) -> set[str]:
        self._sweep()
        leases = [name for name in os.listdir(self._state) if name.endswith(".lease")]
        return {name for lease in leases for name in _words(os.path.join(self._state, lease))}

    def _sweep(self, prefix: str = "") -> int:
        """Remove what dead processes left behind, and return the number of files."""
        return sum(
            locks.remove_if_abandoned(
                os.path.join(self._state, name), WEEK if name.endswith(".lease") else HOUR
            )
            for name in os.listdir(self._state)
            if name.startswith(prefix) and TEMPORARY.fullmatch(name)
        )

    def _record(self, gate: FileIO, sizes: dict[str, int]) -> None:
        # A full disk must not stop anyone from making room.
        with suppress(OSError):
            _write_total(gate, sum(sizes.values()))
            self._write_journal([name for name in self._read_journal() if name in sizes], "wb")

    def _note_use(self, name: str) -> None:
        # This takes no lock, since a lost line only changes what is evicted first.
        with suppress(OSError):
            lines = self._write_journal([name], "ab")
            # Each time the journal doubles, it is rewritten if it is mostly repeats.
            doubled = lines >= 256 and lines.bit_count() == 1
            if doubled and len(names := self._read_journal()) <= lines // 2:
                self._write_journal(names, "wb")

    def _read_journal(self) -> list[str]:
        return list(dict.fromkeys(reversed(_words(self._journal))))[::-1]

    def _write_journal(self, names: list[str], mode: str) -> int:
        with open(self._journal, mode, opener=locks.private) as file:
            file.write("".join(f"{name}\n" for name in names).encode())
            return file.tell() // LINE


def _name(key: str) -> str:
    return hashlib.sha256(f"{VERSION}\0{key}".encode(errors="surrogatepass")).hexdigest()[:40]


def _chosen_limit() -> int | None:
    text = os.environ.get("FASTLOAD_CACHE_BYTES", "").strip()
    if text and not text.isdecimal():
        raise ValueError(
            f"FASTLOAD_CACHE_BYTES must be a whole number of bytes, such as 50000000000, "
            f"not {text!r}"
        )
    return int(text) if text else None


def _stamp(path: str) -> tuple[int, int, int]:
    # The inode number is left out, because FUSE changes it.
    stat = os.stat(path)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _settled(stamp: tuple[int, int, int]) -> bool:
    """File times are coarse, so a change just after the last one may leave the same stamp."""
    return time.time_ns() - stamp[1] > 2e9


def _sound(path: str, name: str, size: int) -> bool:
    crc = crc32c(name.encode())
    with open(path, "rb") as file:
        while size > 0 and (data := file.read(min(size, 1 << 20))):
            crc, size = crc32c(data, crc), size - len(data)
            checkpoint()
        return file.read(CHECKSUM + 1) == crc.to_bytes(CHECKSUM, "little")


def _write_all(file: FileIO, view: memoryview) -> None:
    while view:
        view = view[file.write(view) :]


def _words(path: str) -> list[str]:
    with suppress(FileNotFoundError), open(path, encoding="latin-1") as file:
        return file.read().replace("\0", " ").split()
    return []


def _read_total(gate: FileIO) -> int | None:
    gate.seek(0)
    text = gate.read(20)
    return int(text) if len(text) == 20 and text.isdigit() else None


def _write_total(gate: FileIO, total: int) -> None:
    gate.seek(0)
    _write_all(gate, memoryview(b"%020d" % total))
