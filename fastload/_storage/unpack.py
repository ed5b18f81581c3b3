"""Giving a stream random access, by copying it into the cache or a temporary file."""

import copy
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from fastload._core.source import ByteSource, Seekable, SourceCache
from fastload._kernels.origin import Inode
from fastload._storage.memory import Memory
from fastload._storage.tape import Tape
from fastload._values.errors import ChangedError, FormatError, LimitError

# Less than this isn't worth a temporary file.
IN_MEMORY = 64 << 10

Chunks = Callable[[], Iterator[memoryview]]


def unpack(
    source: ByteSource,
    cache: SourceCache | None = None,
    limit: int | None = None,
    *,
    damaged: bool = False,
) -> Seekable:
    """A seekable source with the same bytes. If `damaged`, it has those before the stream fails."""
    if isinstance(source, Seekable):
        return source
    if source.unpacked is None:
        failures: list[FormatError] = []
        # The twin stays a stream, so the copy can be made from it again.
        twin = copy.copy(source) if source.repeatable else source
        chunks = partial(_chunks, twin, limit, failures if damaged else None)
        unpacked = source.in_place()
        if unpacked is None:
            unpacked = stored(source, cache, "damaged" if damaged else "unpacked", chunks)
        unpacked.failure = failures[0] if failures else None
        # Another thread may have made a copy meanwhile, and be reading it.
        source.unpacked = source.unpacked or unpacked
    return source.unpacked


def stored(
    source: ByteSource, cache: SourceCache | None, kind: str, build: Chunks, size: int | None = None
) -> Seekable:
    """What `build` makes of `source`, in the cache if it can be, and else in a temporary file.

    If the entry vanishes, the read that finds out makes it again. The collector can't see that the
    result holds `build`, so `build` must not refer to whatever holds the result.
    """
    entry = cache and cache.open(source, kind, build, size)
    if not (cache and entry and entry.inode):
        return _spool(source, build())
    entry.inode.restore = _Restorer(copy.copy(source), cache, kind, build, entry.size)
    return entry


class _Restorer:
    def __init__(
        self, source: ByteSource, cache: SourceCache, kind: str, build: Chunks, size: int
    ) -> None:
        self.source, self.cache, self.kind, self.build, self.size = source, cache, kind, build, size
        self.latest: Seekable | None = None
        # By process, since a forked child may inherit a lock that is held.
        self.locks: dict[int, threading.Lock] = {}

    def __call__(self) -> Inode:
        from fastload._storage.cache.folder import CHECKSUM
        from fastload._storage.cache.scratch import temporary_copy

        with self.locks.setdefault(os.getpid(), threading.Lock()):
            # Another thread may have just made it.
            if self.latest and self.latest.inode:
                with suppress(ChangedError):
                    self.latest.inode.confirm()
                    return self.latest.inode
            self.latest = self.cache.open(self.source, self.kind, self.build, self.size)
            if not self.latest:
                # It has to be as long as the entry's file.
                chunks = chain(self.build(), [memoryview(bytes(CHECKSUM))])
                self.latest = temporary_copy(self.source, chunks)
            assert self.latest.inode
            return self.latest.inode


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
