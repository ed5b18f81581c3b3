"""A byte source is one file's worth of bytes. All can be streamed; `Seekable` ones allow more."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastload._core.readahead import ReadAhead
from fastload._kernels.executor import checkpoint
from fastload._kernels.origin import Inode, Origin
from fastload._values.errors import FormatError

# Python gets control back this often during a long read, so that Ctrl-C works.
LONGEST_READ = 16 << 20


class Stream(Protocol):
    def readinto(self, buffer: memoryview, /) -> int:
        """Read some bytes, and return how many; 0 means the end."""

    def fraction(self) -> float:
        """How much has been read, from 0 to 1. It stays 0 if the size is unknown."""


Build = Callable[[], Iterable[Any]]


class SourceCache(Protocol):
    """Keeps what is built from a source's bytes between runs. `_storage/cache` has the details."""

    folder: str

    def read(self, source: "ByteSource", kind: str, build: Build | None) -> bytes | None: ...

    def open(
        self, source: "ByteSource", kind: str, build: Build | None, size: int | None = None
    ) -> "Seekable | None": ...


class ByteSource:
    path: str | None = None
    size: int | None = None
    # The local file that the bytes come from in the end, and that must not change.
    inode: Inode | None = None
    # All the bytes of a small file, for as long as one load needs them.
    content: memoryview | None = None
    # A seekable copy of a stream, once something has needed one.
    unpacked: "Seekable | None" = None
    # How many reads should be under way at once. It is more than 1 where each has to wait.
    in_flight = 1

    @property
    def repeatable(self) -> bool:
        """Whether it can be read more than once."""
        return True

    @property
    def stored_size(self) -> int | None:
        """Its size, or while that is unknown, the size of what it is inflated from."""
        return self.size

    def open(self) -> Stream:
        raise NotImplementedError

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        """The first bytes, and the error that cut them short, if one did."""
        buffer = memoryview(bytearray(size))
        got, error = read_fully(self.open(), buffer)
        return bytes(buffer[:got]), error

    def in_place(self) -> "Seekable | None":
        """A seekable view of a stream's bytes, if there is one that takes no copy."""
        return None

    def identity(self) -> tuple[str, str] | None:
        """A name for the cache, and a fingerprint that changes when the content does."""
        return None

    def provenance(self) -> object:
        """Equal for two sources of the same bytes. Unlike `identity`, it reads nothing."""
        return self.path or id(self)

    def beside(self, name: str) -> "ByteSource":
        """The file of this name in the same folder."""
        raise self.error(f"it needs {name} beside it, so it has to be given by its path.")

    def keep(self) -> None:
        """Stay readable until `close`, whatever becomes of the object that the caller passed."""

    def use_cache(self, cache: SourceCache) -> None:
        """Keep bytes in this cache, if fetching them again would be slow."""

    def keep_fetched(self, keeps: bool) -> bool:
        """Say whether what is read will be wanted again. Return whether that makes a difference."""
        return False

    def forget(self) -> None:
        """Let go of `content`."""

    def close(self) -> None:
        if self.unpacked:
            self.unpacked.close()

    def error(
        self,
        problem: str,
        record: int | None = None,
        offset: int | None = None,
        kind: type[FormatError] = FormatError,
    ) -> FormatError:
        return kind(problem, self.path, record, offset)


class Location(NamedTuple):
    """Where a record is stored."""

    source: ByteSource
    record: int
    offset: int

    def error(self, problem: str, kind: type[FormatError] = FormatError) -> FormatError:
        return self.source.error(problem, self.record, self.offset, kind)


class Seekable(ByteSource):
    """A source that can be read by position. It has an `origin`, or else its own `read_at`."""

    size: int
    # The native handle, through which kernels read without Python.
    origin: Origin | None = None
    # Ranges that are this close are read as one, and one that is larger than this as several.
    widest_gap = 4096
    largest_read = LONGEST_READ
    # For a copy of a damaged stream: the error that reading to its end gives.
    failure: FormatError | None = None

    def read_at(self, buffer: memoryview, offset: int) -> None:
        """Fill `buffer` from a range that lies within the size. Threads may call it at once."""
        assert self.origin
        self.origin.readinto(buffer, offset)

    def whole(self) -> tuple["Seekable", int]:
        """The source that this one is a part of, and where in that it starts."""
        return self, 0

    def segment(self, number: int, fetch: bool) -> "Seekable | None":
        """A local copy of `SEGMENT` bytes, if there is one, or if there is room to `fetch` one."""
        return None

    def read(self, size: int, offset: int) -> bytes:
        """Up to `size` bytes, fewer at the end."""
        if origin := self.origin:
            return origin.read(size, min(offset, self.size))
        buffer = bytearray(max(0, min(size, self.size - offset)))
        if buffer:
            self.read_at(memoryview(buffer), offset)
        return bytes(buffer)

    def open(self, offset: int = 0) -> Stream:
        return (ReadAhead if self.in_flight > 1 else _Cursor)(self, offset)

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        return self.read(size, 0), None


class _Cursor:
    def __init__(self, source: Seekable, offset: int) -> None:
        self.source, self.offset = source, offset
        self.read_at = origin.opened().readinto if (origin := source.origin) else source.read_at

    def readinto(self, buffer: memoryview) -> int:
        size = max(0, min(len(buffer), self.source.size - self.offset))
        if size:
            self.read_at(buffer[:size], self.offset)
        elif self.source.failure:
            raise self.source.failure
        self.offset += size
        return size

    def fraction(self) -> float:
        return self.offset / max(1, self.source.size)


def read_fully(stream: Stream, buffer: memoryview) -> tuple[int, FormatError | None]:
    """Fill `buffer` unless the stream ends or fails. What came before a failure still counts."""
    done = 0
    try:
        while done < len(buffer) and (got := stream.readinto(buffer[done : done + LONGEST_READ])):
            done += got
            checkpoint()
    except FormatError as error:
        # The caller keeps it, and its traceback would keep the caller and the open file.
        return done, error.with_traceback(None)
    return done, None


def new_buffer(size: int) -> memoryview:
    """Unlike a bytearray, it isn't zeroed."""
    return np.empty(size, np.uint8).data


def cached(
    cache: SourceCache | None, source: ByteSource, kind: str, make: Callable[[], bytes]
) -> bytes:
    """What `make` gives, from the cache if it is there. A full cache doesn't make it run twice."""
    make = functools.cache(make)
    content = cache.read(source, kind, lambda: [make()]) if cache else None
    return make() if content is None else content
