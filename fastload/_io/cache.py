"""What is kept between runs: indexes, unpacked copies and pieces of remote objects.

An entry's key includes its source's fingerprint, so a changed file gets new entries, and a job
that still reads the old ones is left alone.
"""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fastload._io.local import copy_of
from fastload._io.machine import cache_home
from fastload._io.source import ByteSource, Region, Seekable

if TYPE_CHECKING:
    from fastload._io.cache_folder import CacheFolder, Entry


class Cache:
    def __init__(self, folder: Any = None) -> None:
        folder = folder or os.environ.get("FASTLOAD_CACHE")
        folder = folder or os.path.join(cache_home(), "fastload")
        self.folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))

    @cached_property
    def entries(self) -> "CacheFolder":
        # Most programs never need the cache, and shouldn't wait for its imports.
        from fastload._io.cache_folder import CacheFolder

        return CacheFolder(self.folder)

    def get(
        self,
        source: ByteSource,
        kind: str,
        build: Callable[[], Iterable[Any]],
        size: int | None = None,
    ) -> Seekable | None:
        """The entry of this kind for `source`, built from `build`'s buffers if need be.

        One process builds while the others wait. None means that there can be no entry, which is
        found out before building if the `size` is given.
        """
        identity = source.identity()
        entry = self.entries.get(key_of(identity, kind), build, size) if identity else None
        return _Cached(entry, source) if entry else None


def key_of(identity: tuple[str, str], kind: str) -> str:
    return "\0".join((*identity, kind))


class _Cached(Region):
    """An entry's content. Nothing evicts the entry while this is alive."""

    def __init__(self, entry: "Entry", source: ByteSource) -> None:
        super().__init__(copy_of(source.inode, entry.path, source.path), 0, entry.size)
        self.entry = entry
