"""One leaf's buffers of one file, end to end, as a byte source of their own.

That serves two cases in which a file isn't read as it lies: its buffers are compressed, or it is
remote and mostly unwanted. Rows in order are read through it, and scattered ones from its copy.
"""

import copy
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastload._core.source import Seekable, SourceCache, new_buffer
from fastload._storage.derived import Derived
from fastload._storage.ranges import read_ranges
from fastload._storage.unpack import stored
from fastload._values.arrays import BYTE, Int64s, offsets_of
from fastload._values.extras import pyarrow

# A buffer's codec is its place here.
CODECS = (None, "lz4", "zstd")
COPIED_AT_A_TIME = 8 << 20
KEPT_BUFFERS = 6


class Inflater:
    """Decompresses one leaf's buffers, and keeps the latest, which the next rows are likely in."""

    def __init__(self) -> None:
        self.places = 0
        self.keep(1)

    def keep(self, places: int) -> None:
        """Keep enough for reads that go on in so many places at once."""
        if places > self.places:
            self.places = places
            self.inflate = lru_cache(KEPT_BUFFERS * places)(_inflated)


class CompactBuffers(Derived, Seekable):
    """`buffers` has rows for their positions and sizes in the file, codecs and true sizes."""

    source: Seekable

    def __init__(self, source: Seekable, name: str, buffers: Int64s, inflater: Inflater) -> None:
        super().__init__(source, f"buffers of {name}")
        self.buffers, self.inflater = buffers, inflater
        self.starts = offsets_of(buffers[3])
        self.size = int(self.starts[-1])
        self.is_compressed = bool(buffers[2].any())
        if self.is_compressed:
            self.in_flight = 1  # Reads of one buffer that ran together would each fetch it all.

    def read_at(self, buffer: memoryview, offset: int) -> None:
        end, data = offset + len(buffer), np.frombuffer(buffer, BYTE)
        first, stop = self.starts.searchsorted(offset, "right") - 1, self.starts.searchsorted(end)
        buffers, starts = self.buffers[:, first:stop], self.starts[first:stop]
        skips = np.maximum(offset - starts, 0)
        sizes = np.minimum(buffers[3], end - starts) - skips
        places = starts + skips - offset
        is_plain = buffers[2] == 0
        begins = buffers[0] + skips
        placed = np.array([np.zeros_like(begins), begins, begins + sizes, places])
        read_ranges([self.source], placed[:, is_plain], data)
        for k in np.flatnonzero(~is_plain & (sizes > 0)):
            whole = self.inflater.inflate(self.source, *buffers[:, k].tolist())
            data[places[k] :][: sizes[k]] = whole[skips[k] :][: sizes[k]]

    def copied(self, cache: SourceCache | None) -> Seekable:
        """The same bytes in the cache, where they are put on first use."""
        if self.unpacked is None:
            twin = copy.copy(self)  # The copy mustn't refer to what holds it.
            unpacked = stored(twin, cache, "unpacked", twin.chunks, self.size)
            self.unpacked = self.unpacked or unpacked
        return self.unpacked

    def chunks(self) -> Iterator[memoryview]:
        for offset in range(0, self.size, COPIED_AT_A_TIME):
            chunk = new_buffer(min(COPIED_AT_A_TIME, self.size - offset))
            self.read_at(chunk, offset)
            yield chunk


def _inflated(source: Seekable, position: int, size: int, codec: int, true_size: int) -> Any:
    pa = pyarrow()
    compressed = pa.BufferReader(source.read(size, position))
    # Unlike `Codec.decompress`, a stream tells how many bytes there really were.
    data = np.empty(true_size + 1, BYTE)
    try:
        found = pa.CompressedInputStream(compressed, CODECS[codec]).readinto(data)
    except (OSError, pa.ArrowException) as error:
        problem = f"a buffer can't be decompressed ({error}). The file is damaged."
        raise source.error(problem, offset=position) from None
    if found != true_size:
        problem = f"a buffer doesn't hold the {true_size:,} bytes it claims. The file is damaged."
        raise source.error(problem, offset=position)
    return data
