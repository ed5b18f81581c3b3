"""A sliding view of a stream, from which whole records are cut."""

from collections.abc import Callable

import numpy as np

from fastload._core.source import ByteSource, Seekable, read_fully
from fastload._kernels.memory import Recycler
from fastload._values.arrays import BYTE
from fastload._values.errors import ChangedError, FormatError, LimitError

# Large enough that Python's work for each is small, and small enough to stay in the cache.
CHUNK = 2 << 20
# A stream can inflate to any size, and what follows its records isn't bounded by max_bytes.
MOST_SURPLUS = 64 << 20


class Tape:
    """`data` is the source from byte `offset` on, as far as it has been read.

    Each refill gets a free buffer, so other threads can go on using what was cut earlier.
    """

    error: FormatError | None = None  # what ended the stream, if not its true end

    def __init__(self, source: ByteSource, offset: int = 0, chunk: int = CHUNK) -> None:
        self.source = source = source.unpacked or source
        content = source.content
        self.data = content or memoryview(b"")
        self.offset = 0
        self.ended = content is not None
        if content is None:
            self.chunk = chunk
            self.buffers = Recycler(4)
            self.stream = source.open()
        if offset:
            self.skip(offset)

    def fill(self, wanted: int) -> bool:
        """Try to have `wanted` bytes in `data`."""
        while len(self.data) < wanted and not self.ended:
            held, total = len(self.data), self.source.size
            # A record of many parts asks for a little more each time, and is copied each time.
            size = max(self.chunk, min(4 * wanted, wanted + 4 * CHUNK), held + held // 4)
            if total is not None:
                # The extra byte is there to run into the end.
                size = min(size, max(total - self.offset, held) + 1)
            if not isinstance(self.source, Seekable):
                # A stream has to prove a huge length with bytes before it is given the room.
                size = min(size, 4 * max(held, 4 * CHUNK))
            buffer = self.buffers.allocate((size,), BYTE).data
            buffer[:held] = self.data
            self.data = buffer[: held + self._read(buffer[held:])]
        return len(self.data) >= wanted

    def take(self, size: int) -> memoryview:
        taken, self.data = self.data[:size], self.data[size:]
        self.offset += len(taken)
        return taken

    def skip(self, size: int | None = None) -> int:
        """Pass over `size` bytes, or all that are left. Return how many there were."""
        start = self.offset
        while (size is None or self.offset - start < size) and self.fill(1):
            self.take(len(self.data) if size is None else size - (self.offset - start))
        return self.offset - start

    def skip_to(self, find: Callable[[memoryview], int], size: int) -> None:
        """Go to the next header of `size` bytes, or to the end.

        `find` gives the first offset in some bytes at which one starts, or may yet prove to.
        """
        while self.fill(size):
            self.take(find(self.data))
            if len(self.data) >= size:
                return
        self.skip()

    def readinto(self, buffer: memoryview) -> int:
        """Take bytes until `buffer` is full or they end. Return how many."""
        done = 0
        while done < len(buffer):
            if not (self.data or self.ended) and len(buffer) - done >= self.chunk // 2:
                return done + self._read_past(buffer[done:])
            if not self.fill(1):
                break
            piece = self.take(len(buffer) - done)
            # Unlike a memoryview, numpy copies without the GIL.
            np.frombuffer(buffer, BYTE)[done : done + len(piece)] = np.frombuffer(piece, BYTE)
            done += len(piece)
        return done

    def _read_past(self, buffer: memoryview) -> int:
        """Read straight into a caller's buffer, which saves a copy."""
        got = self._read(buffer)
        self.offset += got
        return got

    def _read(self, buffer: memoryview) -> int:
        got, self.error = read_fully(self.stream, buffer)
        self.ended = got < len(buffer)
        if isinstance(self.error, ChangedError | LimitError):
            raise self.error
        return got

    def finish(self) -> int:
        """Go to the end, where a stream's checksum is, and return the bytes passed over."""
        if isinstance(self.source, Seekable) and not self.source.failure:
            surplus = self.source.size - self.offset
            self.offset = self.source.size
            return surplus
        surplus = self.skip(MOST_SURPLUS)
        if self.fill(1):
            problem = f"more than {MOST_SURPLUS:,} surplus bytes follow the last record."
            raise self.source.error(problem, None, self.offset - surplus, LimitError)
        return surplus

    def fraction(self) -> float:
        """How much of the source has been taken, from 0 to 1, or 0 if that is unknown."""
        read = self.offset + len(self.data)
        return (1.0 if self.ended else self.stream.fraction()) * self.offset / max(1, read)
