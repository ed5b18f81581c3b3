"""One GET in HTTP/1.1 (RFC 9112), on a socket that is already connected.

A shuffle may make a request for each record, and `http.client` spends longer on the headers of one
than fastload does on all the rest of it. It also can't wake up in the middle of a wait, nor tell
how much of a broken body has arrived.
"""

import io
import os
import re
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from fastload._io.remote import waiting
from fastload._io.remote.secrets import describe
from fastload._io.remote.waiting import Setback

LONGEST_LINE, MOST_LINES = 1 << 16, 256

_STATUS = re.compile(r"HTTP/1\.([01]) +(\d{3})( .*)?", re.ASCII)
_CONTROL = re.compile(r"[\0\r\n]")
_CHUNK = re.compile(r"([0-9a-fA-F]{1,16})[ \t]*(;.*)?")


def request(target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"GET {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    if _CONTROL.search("".join(lines)):
        raise Setback("a key, a token or an ETag holds a control character", retry=False)
    return "\r\n".join(lines).encode("latin-1")


class _WakefulSocket(io.RawIOBase):
    """A socket's input, which calls the checkpoint each time that its short timeout passes."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = time.monotonic() + waiting.TIMEOUT
        while True:
            waiting.checkpoint()
            try:
                return self._socket.recv_into(buffer)
            except OSError as error:
                if not isinstance(error, TimeoutError) or time.monotonic() >= end:
                    raise Setback(f"the reply broke off: {describe(error)}") from None


class Reply:
    """The response that arrives on a socket. `release` hears whether that can be used again.

    `headers` has its names in lower case. `length` is the body's, if the server gave it.
    """

    def __init__(self, sock: socket.socket, release: Callable[[bool], None]) -> None:
        self._file, self._release = io.BufferedReader(_WakefulSocket(sock)), release
        self._pid = os.getpid()
        version, self.status, self.headers = self._head()
        self._chunked, self.length = self._framing()
        self.delimited = self._chunked or self.length is not None
        # The bytes to come of the body or the chunk. None means all until the server hangs up.
        self._left, self._begun = 0 if self._chunked else self.length, False
        wish = self.headers.get("connection", "").lower()
        self._lasting = "keep-alive" in wish if version == "0" else "close" not in wish

    def _line(self) -> str:
        line = self._file.readline(LONGEST_LINE)
        if not line.endswith(b"\n"):
            raise _garbled() if len(line) == LONGEST_LINE else Setback("the reply ended early")
        return line.decode("latin-1").rstrip("\r\n")

    def _head(self) -> tuple[str, int, dict[str, str]]:
        for _ in range(MOST_LINES):
            if not (found := _STATUS.fullmatch(self._line())):
                break
            status, headers = int(found[2]), self._headers()
            # Interim replies, such as 103, come before the real one.
            if status >= 200:
                return found[1], status, headers
        raise _garbled()

    def _headers(self) -> dict[str, str]:
        headers, name = dict[str, str](), ""
        for _ in range(MOST_LINES):
            if not (line := self._line()):
                return headers
            if name and line[0] in " \t":
                headers[name] = f"{headers[name]} {line.strip()}".strip()
                continue
            name, _, value = line.partition(":")
            name, value = name.rstrip().lower(), value.strip(" \t")
            # A proxy may repeat a header. Two lengths that differ make a list, which is refused.
            if headers.setdefault(name, value) != value:
                headers[name] += f", {value}"
        raise _garbled()

    def _framing(self) -> tuple[bool, int | None]:
        """Whether the body comes in chunks, and otherwise its length."""
        coding = self.headers.get("transfer-encoding", "identity").lower()
        length = self.headers.get("content-length")
        if self.status in (204, 304):
            return False, 0
        if coding == "chunked" or (coding == "identity" and length is None):
            return coding == "chunked", None
        if coding == "identity" and length and length.isdecimal() and len(length) < 20:
            return False, int(length)
        raise _garbled()

    def _next_chunk(self) -> None:
        if (self._begun and self._line()) or not (found := _CHUNK.fullmatch(self._line())):
            raise _garbled()
        self._left, self._begun = int(found[1], 16), True
        if not self._left:
            self._headers()
            self._chunked = False

    def readinto(self, buffer: memoryview) -> int:
        """Read what has arrived, which is nothing only at the end of the body."""
        if self._pid != os.getpid():
            raise Setback("the connection belongs to the parent process")
        if self._chunked and not self._left:
            self._next_chunk()
        if self._left is None:
            return self._file.readinto1(buffer)
        if not self._left:
            return 0
        if not (count := self._file.readinto1(buffer[: self._left])):
            raise Setback("the reply ended early")
        self._left -= count
        return count

    def read(self, limit: int) -> bytes:
        """Read `limit` bytes, or fewer at the end of the body."""
        data = bytearray()
        piece = memoryview(bytearray(min(limit, 1 << 18)))
        while len(data) < limit and (count := self.readinto(piece[: limit - len(data)])):
            data += piece[:count]
        return bytes(data)

    def close(self) -> None:
        if not self._file.closed:
            self._file.close()
            whole = self._left == 0 and not self._chunked
            self._release(whole and self._lasting and self._pid == os.getpid())


def _garbled() -> Setback:
    return Setback("the reply is not valid HTTP. Are the scheme and the port right?")
