"""Giving a stream random access, by copying it into the cache or a temporary file."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from fastload._core.source import ByteSource, Memory, Seekable
from fastload._storage.cache.cache import Cache
from fastload._storage.tape import Tape
from fastload._values.errors import FormatError, LimitError

# Less than this isn't worth a temporary file.
IN_MEMORY = 64 << 10


def unpack(
    source: ByteSource,
    cache: Cache | None = None,
    limit: int | None = None,
    *,
    damaged: bool = False,
) -> Seekable:
    """A seekable source with the same bytes. If `damaged`, it has those before the stream fails."""
    if isinstance(source, Seekable):
        return source
    if source.unpacked is None:
        failures: list[FormatError] = []
        chunks = partial(_chunks, source, limit, failures if damaged else None)
        copy = source.in_place()
        if copy is None and cache:
            copy = cache.get(source, "damaged" if damaged else "unpacked", chunks)
        copy = copy or _spool(source, chunks())
        copy.failure = failures[0] if failures else None
        # Another thread may have made a copy meanwhile, and be reading it.
        source.unpacked = source.unpacked or copy
    return source.unpacked


def _chunks(
    source: ByteSource, limit: int | None, failures: list[FormatError] | None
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


def _spool(source: ByteSource, chunks: Iterator[memoryview]) -> Seekable:
    first = next(chunks, memoryview(b""))
    if len(first) <= IN_MEMORY:
        return Memory(b"".join([first, *chunks]), source.path)
    # Most programs never get here, and shouldn't wait for its imports.
    from fastload._storage.cache.scratch import temporary_copy

    return temporary_copy(source, chain([first], chunks))
