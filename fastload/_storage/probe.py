"""A look at the start of a source, for telling its format and reading its header."""

import os

from fastload._core.source import ByteSource, Seekable
from fastload._storage.compression import split_suffix
from fastload._storage.unpack import unpack
from fastload._values.errors import FormatError

HEAD = 4096
# Formats look no further than this into a stream while they guess.
FURTHEST_GUESS = 1 << 20


class Probe:
    # A stream's failure explains a bad header better than the header does.
    failure: FormatError | None

    def __init__(self, source: ByteSource, limit: int | None = None) -> None:
        self.source, self.limit = source, limit
        self._peek(HEAD)

    def _peek(self, size: int) -> None:
        self.head, self.failure = self.source.peek(size)
        self._complete = len(self.head) < size
        if self._complete and not self.failure:
            self.source.size = len(self.head)

    @property
    def name(self) -> str:
        """The file's name in lower case, without a compression suffix."""
        return split_suffix(os.path.basename(self.source.path or ""))[0]

    @property
    def size(self) -> int | None:
        """Known for a file or a buffer, and for a stream once a read has reached its end."""
        return self.source.size

    def read(self, size: int, offset: int = 0) -> bytes:
        end = offset + size
        if end > len(self.head) and not self._complete:
            if isinstance(self.source, Seekable):
                return self.source.read(size, offset)
            if end > 4 * FURTHEST_GUESS:
                return self.seekable().read(size, offset)
            self._peek(max(end + 1, 4 * len(self.head)))
        return self.head[offset:end]

    def glance(self, size: int, offset: int = 0) -> bytes:
        """As `read`, but empty where that would go far into a stream."""
        far = offset + size > FURTHEST_GUESS and not isinstance(self.source, Seekable)
        return b"" if far else self.read(size, offset)

    def header(self, size: int, what: str, offset: int = 0) -> bytes:
        data = self.read(size, offset)
        if len(data) < size:
            raise self.source.error(
                f"{what} needs {size:,} bytes, but only {len(data):,} are there. "
                "The file is truncated.",
                offset=offset,
            )
        return data

    def seekable(self) -> Seekable:
        """For formats that can't be read front to back."""
        self.source = unpack(self.source, limit=self.limit)
        return self.source
