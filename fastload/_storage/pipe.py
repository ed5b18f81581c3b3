"""Pipes, and file objects that can only be read from front to back."""

import zlib
from typing import Any

from fastload._core.source import ByteSource, Stream, read_fully
from fastload._values.errors import FormatError, TruncationError


class Piped(ByteSource):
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
