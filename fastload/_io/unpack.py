"""Giving a stream random access, by copying it into the cache or a temporary file."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from fastload._io.cache import Cache
from fastload._io.files import File
from fastload._io.inputs import Derived, Input, Memory, Seekable
from fastload._io.tape import Tape
from fastload._kernels.origin import Origin
from fastload._values.errors import FormatError, LimitError

# Less than this isn't worth a temporary file.
IN_MEMORY = 64 << 10


class Unpacked(Seekable):
    """A copy that still answers for the file it came from: a change to either is an error."""

    def __init__(self, source: Input, copy: Seekable, failure: FormatError | None) -> None:
        self.path, self.size, self.failure = source.path, copy.size, failure
        # Not the source itself, which refers to this object: a cycle would keep the copy on disk.
        self.watched = [copy, source.source] if isinstance(source, Derived) else [copy]
        self.copy, self.crowded = copy, source.crowded

    def origin(self, sequential: bool = True) -> Origin:
        return self.copy.origin(sequential)

    def frugal_origin(self, crowded: bool) -> Origin:
        return self.copy.frugal_origin(crowded)

    def files(self) -> list[tuple[str, os.stat_result]]:
        return [file for each in self.watched for file in each.files()]

    def check(self) -> None:
        for each in self.watched:
            each.check()

    def close(self) -> None:
        super().close()
        for each in self.watched:
            each.close()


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
        copy = copy or _spool(source, chunks())
        source.unpacked = Unpacked(source, copy, failures[0] if failures else None)
    return source.unpacked


def _chunks(
    source: Input, limit: int | None, failures: list[FormatError] | None
) -> Iterator[memoryview]:
    tape = Tape(source)
    while tape.fill(1):
        yield tape.take(len(tape.data))
        if limit is not None and tape.offset > limit:
            raise source.error(
                f"the stream has to be unpacked first, and passes the limit of {limit:,} bytes. "
                "Raise max_bytes, or use fastload.open.",
                kind=LimitError,
            )
    if tape.error:
        if failures is None:
            raise tape.error
        failures.append(tape.error)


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
    copy = File(location, source.path, os.stat(location), original=False)
    weakref.finalize(copy, _remove, location, os.getpid())
    return copy


def _remove(location: str, creator: int) -> None:
    if os.getpid() == creator:
        with suppress(OSError):
            os.unlink(location)
