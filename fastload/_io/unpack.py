"""Giving a stream random access, by copying it into the cache or a temporary file."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from fastload._io.cache import Cache
from fastload._io.files import File
from fastload._io.inputs import Derived, Input, Memory, Seekable
from fastload._io.window import Window
from fastload._kernels.origin import Origin
from fastload._values.errors import FormatError, LimitError

# Less than this isn't worth a temporary file.
IN_MEMORY = 64 << 10


class Unpacked(Derived, Seekable):
    """A copy that still answers for its source: a change to either is an error."""

    def __init__(self, source: Input, copy: Seekable) -> None:
        super().__init__(source, "unpacked")
        self.copy, self.size = copy, copy.size

    def origin(self, sequential: bool = True) -> Origin:
        return self.copy.origin(sequential)

    def check(self) -> None:
        super().check()
        self.copy.check()

    def close(self) -> None:
        self.source.unpacked = None
        super().close()
        self.copy.close()


def unpack(
    source: Input, cache: Cache | None = None, limit: int | None = None, *, damaged: bool = False
) -> Seekable:
    """A seekable input with the same bytes. If `damaged`, it has those before the stream fails."""
    if isinstance(source, Seekable):
        return source
    if source.unpacked is None:
        failures: list[FormatError] = []
        chunks = partial(_chunks, source, limit, failures if damaged else None)
        copy = source.in_place()
        if copy is None and cache:
            copy = cache.get(source, "damaged" if damaged else "unpacked", chunks)
        unpacked = Unpacked(source, copy or _spool(source, chunks()))
        unpacked.failure = failures[0] if failures else None
        source.unpacked = unpacked
    return source.unpacked


def _chunks(
    source: Input, limit: int | None, failures: list[FormatError] | None
) -> Iterator[memoryview]:
    window = Window(source)
    while window.fill(1):
        yield window.take(len(window.data))
        if limit is not None and window.offset > limit:
            raise source.error(
                f"the stream has to be unpacked first, and passes the limit of {limit:,} bytes. "
                "Raise max_bytes, or use fastload.open.",
                kind=LimitError,
            )
    if window.error:
        if failures is None:
            raise window.error
        failures.append(window.error)


def _spool(source: Input, chunks: Iterator[memoryview]) -> Seekable:
    import tempfile

    first = next(chunks, memoryview(b""))
    if len(first) <= IN_MEMORY:
        return Memory(b"".join([first, *chunks]), source.path)
    descriptor, location = tempfile.mkstemp(prefix="fastload-")
    try:
        with open(descriptor, "wb") as file:
            file.write(first)
            file.writelines(chunks)
    except BaseException:
        os.unlink(location)
        raise
    copy = File(location, source.path, os.stat(location))
    weakref.finalize(copy, _remove, location, os.getpid())
    return copy


def _remove(location: str, creator: int) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            os.unlink(location)
