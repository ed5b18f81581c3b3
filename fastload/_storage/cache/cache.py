"""What is kept between runs: indexes, unpacked copies and segments of remote objects.

An entry's name covers its source's fingerprint, so a changed file gets new entries, and a job that
still reads the old ones is left alone.
"""

import os
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from fastload._core.machine import cache_home
from fastload._core.source import Build, ByteSource, Seekable
from fastload._storage.derived import Region
from fastload._values.lazy import lazy

if TYPE_CHECKING:
    from fastload._storage.cache.folder import CacheFolder

# Part of every entry's name, so that releases with different entries can share a folder.
VERSION = 3


class Cache:
    """One dataset's use of the cache in `folder`.

    A missing entry is made from the buffers that `build` gives, by one process while the others
    wait. Without `build`, a call only looks. None means that there is no entry: the source has no
    identity, or the folder has no room or can't be written.
    """

    def __init__(self, folder: Any = None) -> None:
        folder = folder or os.environ.get("FASTLOAD_CACHE")
        folder = folder or os.path.join(cache_home(), "fastload")
        self.folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
        self._since = time.time()

    @lazy
    def files(self) -> "CacheFolder":
        # Most programs never need the cache, and shouldn't wait for its imports.
        from fastload._storage.cache.folder import CacheFolder

        return CacheFolder(self.folder, self._since)

    def read(self, source: ByteSource, kind: str, build: Build | None) -> bytes | None:
        """The content of a small entry, such as an index."""
        if not (name := _name(source, kind)):
            return None
        find = partial(self.files.read, name)
        content = find()
        if content is None and build:
            return self.files.get(name, find, build, 0, large=False)
        return content

    def open(
        self, source: ByteSource, kind: str, build: Build | None, size: int | None = None
    ) -> Seekable | None:
        """A large entry, which kernels can read. It holds neither a descriptor nor a lock.

        Given the `size`, a lack of room is found before building. If the entry vanishes or is
        written to, reading it raises ChangedError, and another call makes it again.
        """
        from fastload._storage.cache.folder import CHECKSUM

        if not (name := _name(source, kind)):
            return None
        find = partial(self.files.open, name, source.path)
        file = find()
        if file is None and build:
            file = self.files.get(name, find, build, size or 0, large=True)
        if file is None:
            return None
        file.answer_for(source.inode)
        return Region(file, 0, file.size - CHECKSUM)


def _name(source: ByteSource, kind: str) -> str | None:
    import hashlib

    if not (identity := source.identity()):
        return None
    key = "\0".join((str(VERSION), *identity, kind))
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
