"""Reading a source from front to back when each read has a long wait."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fastload._kernels.executor import Executor

# A stream asks for this many bytes at a time, and has this many requests under way.
SEGMENT, DEPTH = 2 << 20, 16


class Positional(Protocol):
    size: int
    in_flight: int

    def read_at(self, buffer: memoryview, offset: int, /) -> None: ...


class ReadAhead:
    """A stream from `offset` on. `known` is the first bytes there, if they are at hand.

    Most streams are opened only to look at a header, so the first read fetches nothing extra.
    """

    def __init__(self, source: Positional, offset: int, known: bytes = b"") -> None:
        self.source, self.offset, self.data = source, offset, memoryview(known)
        self.begun = False
        self.segments: Iterator[memoryview] | None = None

    def readinto(self, buffer: memoryview) -> int:
        size = max(0, min(len(buffer), self.source.size - self.offset))
        if not size:
            return 0
        if self.data or self.begun:
            if not self.data:
                self._next_segment()
            size = min(size, len(self.data))
            # numpy lets go of the GIL as it copies, and the threads that fetch are waiting for it.
            np.copyto(np.asarray(buffer[:size]), np.asarray(self.data[:size]))
            self.data = self.data[size:]
        else:
            self.begun = True
            size = min(size, SEGMENT - self.offset % SEGMENT)
            self.source.read_at(buffer[:size], self.offset)
        self.offset += size
        return size

    def _next_segment(self) -> None:
        segments = self.segments or _segments(self.source, self.offset)
        # An error ends the reading ahead, so it is put back only if there is none.
        self.segments = None
        self.data = next(segments)
        self.segments = segments

    def fraction(self) -> float:
        return self.offset / max(1, self.source.size)


def _segments(source: Positional, offset: int) -> Iterator[memoryview]:
    def read(start: int, _: object) -> memoryview:
        start, stop = max(start, offset), min(start + SEGMENT, source.size)
        source.read_at(data := np.empty(stop - start, np.uint8).data, start)
        return data

    starts = range(offset - offset % SEGMENT, source.size, SEGMENT)
    return Executor(starts, read, min(DEPTH, source.in_flight, len(starts)), DEPTH, False)
