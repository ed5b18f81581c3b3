"""An object behind a URL as a byte source, with its segments in the cache where it pays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Self
from urllib.parse import quote

from fastload._core.readahead import SEGMENT, ReadAhead
from fastload._core.source import ByteSource, Seekable, SourceCache, Stream, new_buffer
from fastload._kernels.executor import for_each
from fastload._kernels.tfrecord import crc32c
from fastload._storage.cache.cache import Cache
from fastload._storage.remote import (
    ObjectStore,
    RangesIgnored,
    RemoteObject,
    public_name,
    store_for,
)
from fastload._storage.unpack import stored, unpack
from fastload._values.errors import ChangedError, FormatError
from fastload._values.lazy import lazy

# The request that opens an object fetches this much, which serves to tell its format.
FIRST_READ = 8 << 10
# A request mostly waits, so this has nothing to do with the number of processors.
IN_FLIGHT = 32


class Url(str):
    """A URL with its `storage_options`, and with the size and version it must have, if any."""

    options: Mapping[str, Any] | None
    expected: tuple[int | None, str | None]

    def __new__(
        cls,
        text: str,
        options: Mapping[str, Any] | None = None,
        size: int | None = None,
        version: str | None = None,
    ) -> Self:
        url = super().__new__(cls, text)
        url.options, url.expected = options, (size, version)
        return url

    @property
    def name(self) -> str:
        """What messages call it. It holds no secret, and ends in the file's suffix."""
        return re.sub(r"\?[0-9a-f]{16}\Z", "", public_name(self))

    @lazy
    def store(self) -> ObjectStore:
        return store_for(self, self.options)

    @property
    def on_web(self) -> bool:
        return self.lower().startswith(("http://", "https://"))

    def parts(self) -> tuple[str, str, str]:
        """The scheme and host, the path from its first slash on, and a web server's query."""
        path = "[^?#]*" if self.on_web else ".*"
        found = re.fullmatch(f"(.*?://[^/?#]*)({path})(.*)", self, re.DOTALL)
        assert found
        return found[1], found[2], found[3]

    def at(self, path: str) -> "Url":
        """Another path in the same bucket or on the same server."""
        host, _, query = self.parts()
        other = Url(host + path + query, self.options)
        # Finding the store means reading the whole environment, and a glob has many files.
        other.store = self.store
        return other

    def __repr__(self) -> str:
        return repr(self.name)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class Remote(ByteSource):
    """One version of the object at `url`. `opened` makes one."""

    path: str
    in_flight = IN_FLIGHT
    cache: SourceCache | None = None
    # Whether what is fetched goes to the cache, as it does during a scan.
    keeps = False

    def __init__(self, url: Url, object: RemoteObject, head: bytes) -> None:
        self.url, self.object, self.head = url, object, head
        self.path, self.size = url.name, object.size
        # The sample tells apart the buckets of one name at two endpoints.
        fingerprint = repr((self.size, object.version, crc32c(head)))
        self._identity = (object.name, fingerprint) if object.version else None

    def identity(self) -> tuple[str, str] | None:
        return self._identity

    def use_cache(self, cache: SourceCache) -> None:
        self.cache = cache

    def keep_fetched(self, keeps: bool) -> bool:
        self.keeps = keeps
        return self.cache is not None

    def beside(self, name: str) -> ByteSource:
        """The file of this name in the same folder."""
        folder = self.url.parts()[1].rpartition("/")[0]
        name = quote(name, safe="/%") if self.url.on_web else name
        neighbour = opened(self.url.at(f"{folder}/{name}"))
        neighbour.cache = self.cache
        return neighbour

    def arguments(self) -> tuple[Any, ...]:
        """Plain values from which `Url` finds this version again."""
        return str(self.url), self.url.options, self.object.size, self.object.version


class RemoteFile(Remote, Seekable):
    """An object that is read by ranges."""

    size: int
    widest_gap = 64 << 10

    def __init__(self, url: Url, object: RemoteObject, head: bytes) -> None:
        super().__init__(url, object, head)
        self.segments: dict[int, Seekable] = {}
        self._whole: Seekable | None = None

    def open(self, offset: int = 0) -> Stream:
        return ReadAhead(self, offset, self.head[offset:])

    def read_at(self, buffer: memoryview, offset: int) -> None:
        done, stop = offset, offset + len(buffer)
        if stop <= len(self.head):
            buffer[:] = self.head[offset:stop]
            return
        for number in range(offset // SEGMENT, -(-stop // SEGMENT)):
            # One request for all the rest is quicker than one for each gap in the cache.
            if not (segment := self.segment(number, fetch=self.keeps)):
                break
            end = min(stop, (number + 1) * SEGMENT)
            try:
                segment.read_at(buffer[done - offset : end - offset], done % SEGMENT)
            except ChangedError:
                # The segment has been removed from the cache.
                self.segments.pop(number, None)
                break
            done = end
        self._fetch(buffer[done - offset :], done)

    def segment(self, number: int, fetch: bool) -> Seekable | None:
        if number in self.segments or not self.cache:
            return self.segments.get(number)
        offset = number * SEGMENT
        size = min(SEGMENT, self.size - offset)
        build = partial(self._download, size, offset) if fetch else None
        found = self.cache.open(self, f"segment {offset}+{size}", build, size)
        if not (found and found.inode):
            return None
        # There are far too many segments for each to keep a descriptor or a mapping.
        found.inode.mmap = False
        found.inode.never_kept_open = True
        return self.segments.setdefault(number, found)

    def _download(self, size: int, offset: int) -> Iterator[memoryview]:
        self._fetch(buffer := new_buffer(size), offset)
        yield buffer

    def _fetch(self, buffer: memoryview, offset: int) -> None:
        if not buffer:
            return
        if not self._whole:
            with suppress(RangesIgnored):
                return self.object.readinto(buffer, offset)
            # Some proxies honour a range only at times.
            stream = RemoteStream(self.url, self.object, self.head)
            self._whole = unpack(stream, self.cache or Cache())
        self._whole.read_at(buffer, offset)

    def close(self) -> None:
        super().close()
        self.segments, self._whole = {}, None


class RemoteStream(Remote):
    """An object whose server ignores ranges. As with a compressed file, seeking takes a copy."""

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        return (self.head[:size], None) if size <= len(self.head) else super().peek(size)

    def open(self) -> Stream:
        if self.keeps and self.cache and not self.unpacked:
            self.unpacked = stored(self, self.cache, "unpacked", copy(self)._chunks, self.size)
        if self.unpacked:
            return self.unpacked.open()
        return _Download(self.head, self._chunks(len(self.head)), self.size)

    def _chunks(self, skipped: int = 0) -> Iterator[memoryview]:
        for chunk in self.object.chunks():
            if skipped < len(chunk):
                yield memoryview(chunk)[skipped:]
            skipped = max(0, skipped - len(chunk))


class _Download:
    def __init__(self, head: bytes, rest: Iterator[memoryview], size: int | None) -> None:
        self.data, self.rest, self.size, self.offset = memoryview(head), rest, size, 0

    def readinto(self, buffer: memoryview) -> int:
        self.data = self.data or next(self.rest, self.data)
        size = min(len(buffer), len(self.data))
        buffer[:size], self.data = self.data[:size], self.data[size:]
        self.offset += size
        return size

    def fraction(self) -> float:
        return self.offset / self.size if self.size else 0.0


def opened(url: Url) -> Remote:
    """Make the one request that tells an object's size, version and format."""
    found = url.store.object(str(url), *url.expected)
    head = found.head(FIRST_READ)
    kind = RemoteFile if found.ranged or found.size == len(head) else RemoteStream
    return kind(url, found, head)


def all_opened(items: list[Any]) -> list[Any]:
    """The same list, with each `Url` in it opened."""

    def open_one(item: Any, _: object) -> Any:
        return opened(item) if isinstance(item, Url) else item

    threads = IN_FLIGHT if any(isinstance(each, Url) for each in items) else 1
    return for_each(items, open_one, threads, waits=True)
