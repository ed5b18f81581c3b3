"""What is kept between runs: indexes, unpacked copies and segments of remote objects.

An entry's key includes its source's fingerprint, so a changed file gets new entries, and a job
that still reads the old ones is left alone.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from fastload._core.machine import cache_home
from fastload._core.source import ByteSource, Region, Seekable
from fastload._storage.local import copy_of
from fastload._values.lazy import lazy

if TYPE_CHECKING:
    from fastload._storage.cache.folder import CacheEntry, CacheFolder

# Segments leave the rest of the cache to indexes, each of which saves fetching a whole file.
SEGMENTS_SHARE = 7 / 8
# Looking for room is slow, so after a refusal there is no new attempt for this many seconds.
FULL_FOR = 10

Build = Callable[[], Iterable[Any]]


class Cache:
    # Whether to hold every entry that `get` gives, so that segments can't push an index out.
    pins = False
    _full_until = 0.0

    def __init__(self, folder: Any = None) -> None:
        folder = folder or os.environ.get("FASTLOAD_CACHE")
        folder = folder or os.path.join(cache_home(), "fastload")
        self.folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))

    @lazy
    def entries(self) -> "CacheFolder":
        # Most programs never need the cache, and shouldn't wait for its imports.
        from fastload._storage.cache.folder import CacheFolder

        return CacheFolder(self.folder)

    @lazy
    def _segments(self) -> "CacheFolder":
        return type(self.entries)(self.folder, SEGMENTS_SHARE)

    @lazy
    def pinned(self) -> set["CacheEntry"]:
        return set()

    def get(
        self, source: ByteSource, kind: str, build: Build, size: int | None = None
    ) -> Seekable | None:
        """The entry of this kind for `source`, built from `build`'s buffers if need be.

        One process builds while the others wait. None means that there can be no entry, which is
        found out before building if the `size` is given.
        """
        key = _key(source, kind)
        entry = self.entries.get(key, build, size) if key else None
        if entry and self.pins:
            self.pinned.add(entry)
        return _Cached(entry, source) if entry else None

    def segment(
        self, source: ByteSource, offset: int, size: int, build: Build | None
    ) -> Seekable | None:
        """A part of a remote object, if it is there, or if there is room to `build` it."""
        if not (key := _key(source, f"segment {offset}+{size}")):
            return None
        if not build or time.monotonic() < self._full_until:
            entry = self._segments.find(key)
        elif not (entry := self._segments.get(key, build, size)):
            self._full_until = time.monotonic() + FULL_FOR
        if not entry:
            return None
        copy = _Cached(entry, source)
        assert copy.inode
        # There are far too many segments for each to keep a descriptor or a mapping.
        copy.inode.mmap, copy.inode.crowded = False, True
        return copy


def _key(source: ByteSource, kind: str) -> str | None:
    identity = source.identity()
    return identity and "\0".join((*identity, kind))


class _Cached(Region):
    """An entry's content. Nothing evicts the entry while this is alive."""

    def __init__(self, entry: "CacheEntry", source: ByteSource) -> None:
        super().__init__(copy_of(source.inode, entry.path, source.path), 0, entry.size)
        self.entry = entry
