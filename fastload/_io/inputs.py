"""An input is one file's worth of bytes. All can be streamed; `Seekable` ones allow more."""

import os
import zlib
from typing import Any, Protocol

import numpy as np

from fastload._kernels.origin import Origin
from fastload._values.errors import FormatError, TruncationError

# Python gets control back this often during a long read, so that Ctrl-C works.
LONGEST_READ = 16 << 20


class Stream(Protocol):
    def readinto(self, buffer: memoryview, /) -> int:
        """Read some bytes, and return how many; 0 means the end."""

    def fraction(self) -> float:
        """How much has been read, from 0 to 1. It stays 0 if the size is unknown."""


class Input:
    path: str | None = None
    size: int | None = None
    # Whether the order of reads makes no difference to their cost.
    in_memory = False
    # A seekable copy of a stream, once something has needed one.
    unpacked: "Seekable | None" = None
    # Whether it is one of so many files that none should be kept open.
    crowded = False
    _lasting: Origin | None = None

    @property
    def repeatable(self) -> bool:
        """Whether it can be read more than once."""
        return True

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

    def remember(self, head: bytes) -> None:
        """Note the first bytes, for `check` to compare."""

    def check(self) -> None:
        """Raise if the bytes may have changed since they were first looked at."""

    def files(self) -> list[tuple[str, os.stat_result]]:
        """The location and status of each file that `check` looks at."""
        return []

    def close(self) -> None:
        self._lasting = None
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


class Seekable(Input):
    size: int
    # For a copy of a damaged stream: the error that reading to its end gives.
    failure: FormatError | None = None

    def origin(self, sequential: bool = True) -> Origin:
        """What kernels read from. A file gets the read hint for that kind of access."""
        raise NotImplementedError

    def frugal_origin(self, crowded: bool) -> Origin:
        """As `origin(False)`, but holding any number of these leaves descriptors to spare."""
        return self.origin(False)

    def lasting(self) -> Origin:
        """The origin for gathers. Kernels can tell if its files change, and then `confirm` it."""
        origin = self._lasting
        if origin is None:
            origin = self._lasting = self.frugal_origin(self.crowded).watching(self.files())
        return origin

    def confirm(self) -> None:
        """As `check`. A change that proves harmless raises no more doubts in the kernels."""
        self.check()
        self._lasting = None

    def read(self, size: int, offset: int) -> bytes:
        return self.origin().read_bytes(size, min(offset, self.size))

    def open(self, offset: int = 0) -> Stream:
        return _Cursor(self, offset)

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        return self.read(size, 0), None


class _Cursor:
    def __init__(self, source: Seekable, offset: int) -> None:
        # Threads take turns at one stream, and one handle keeps the system reading ahead.
        self.source, self.origin, self.offset = source, source.origin(), offset

    def readinto(self, buffer: memoryview) -> int:
        got = self.origin.readinto(buffer, self.offset)
        if got:
            self.source.check()
        elif self.source.failure:
            raise self.source.failure
        self.offset += got
        return got

    def fraction(self) -> float:
        return self.offset / max(1, self.source.size)


class Memory(Seekable):
    """Contiguous bytes, or an array with no negative stride."""

    in_memory = True

    def __init__(self, buffer: Any, path: str | None = None) -> None:
        self.path, self._origin = path, Origin.of_memory(buffer)
        self.size = len(buffer) if isinstance(buffer, bytes) else buffer.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, (self.read(self.size, 0), self.path)

    def origin(self, sequential: bool = True) -> Origin:
        return self._origin

    def as_array(self) -> Any:
        buffer = self._origin.owner
        return buffer if isinstance(buffer, np.ndarray) else np.frombuffer(buffer, np.uint8)


class Derived(Input):
    """Bytes that come from another input. `label` tells them from others that do."""

    def __init__(self, source: Input, label: str) -> None:
        self.source, self.label, self.path = source, label, source.path
        self.crowded = source.crowded

    def identity(self) -> tuple[str, str] | None:
        whole = self.source.identity()
        return whole and (f"{whole[0]}\0{self.label}", whole[1])

    def check(self) -> None:
        self.source.check()

    def files(self) -> list[tuple[str, os.stat_result]]:
        return self.source.files()

    def close(self) -> None:
        super().close()
        self.source.close()


class Region(Derived, Seekable):
    source: Seekable

    def __init__(self, source: Seekable, start: int, size: int) -> None:
        super().__init__(source, f"{start}+{size}")
        self.start, self.size = start, size

    def origin(self, sequential: bool = True) -> Origin:
        return self.source.origin(sequential).region(self.start, self.size)

    def frugal_origin(self, crowded: bool) -> Origin:
        return self.source.frugal_origin(crowded).region(self.start, self.size)


class Piped(Input):
    """Something that can be read only once. What `peek` saw is kept, and read again first."""

    def __init__(self, file: Any, path: str | None, owner: Any = None) -> None:
        self.file, self.path, self._owner = file, path, owner
        self._head = b""
        self._failure: FormatError | None = None

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        if size > len(self._head):
            buffer = memoryview(bytearray(size))
            got, self._failure = read_fully(self, buffer)
            self._head = bytes(buffer[:got])
        return self._head[:size], self._failure if size > len(self._head) else None

    @property
    def repeatable(self) -> bool:
        return self.unpacked is not None

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a dataset over a pipe or a file object can't be pickled; open it by path")

    def open(self) -> Stream:
        return self

    def readinto(self, buffer: memoryview) -> int:
        if self._head:
            data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
            buffer[: len(data)] = data
            return len(data)
        if self._failure:
            raise self._failure
        try:
            return self._read_file(buffer)
        except EOFError as error:
            raise self.error(f"the stream is truncated: {error}", kind=TruncationError) from error
        except (zlib.error, OSError) as error:
            # gzip file objects report bad data as an OSError.
            if type(error).__name__ == "BadGzipFile" or isinstance(error, zlib.error):
                raise self.error(f"the stream is damaged: {error}") from error
            raise

    def _read_file(self, buffer: memoryview) -> int:
        # Never through the descriptor: a gzip.open object's points at the compressed bytes.
        # `read` comes first because classes that inherit `readinto` often don't implement it.
        if not hasattr(self.file, "read"):
            return int(self.file.readinto(buffer))
        data = self.file.read(len(buffer))
        if data is None:
            raise ValueError("the file object is non-blocking, so its end can't be told")
        if isinstance(data, str):
            raise ValueError('the file object gives text; open it in binary mode, with "rb"')
        buffer[: len(data)] = data
        return len(data)

    def fraction(self) -> float:
        return 0.0

    def close(self) -> None:
        super().close()
        if self._owner:
            self._owner.close()


def read_fully(stream: Stream, buffer: memoryview) -> tuple[int, FormatError | None]:
    """Fill `buffer` unless the stream ends or fails. What came before a failure still counts."""
    done = 0
    try:
        while done < len(buffer) and (got := stream.readinto(buffer[done : done + LONGEST_READ])):
            done += got
    except FormatError as error:
        return done, error
    return done, None


def new_buffer(size: int) -> memoryview:
    """Unlike a bytearray, it isn't zeroed."""
    return np.empty(size, np.uint8).data
