"""One GET in HTTP/1.1 (RFC 9112), on a socket that is already connected.

A shuffle may make a request for each record, and `http.client` is slow at headers, which it gives
to the parser for email. It also can't wake up in the middle of a wait, nor tell how much of a
broken body has arrived.
"""

import os
import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping

from fastload._storage.remote import waiting
from fastload._storage.remote.secrets import describe
from fastload._storage.remote.waiting import Setback

LONGEST_LINE, MOST_LINES = 1 << 16, 256

_STATUS = re.compile(r"HTTP/1\.([01]) +(\d{3})(\s.*)?", re.ASCII)
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CONTROL = re.compile(r"[\0\r\n]")
_CHUNK = re.compile(r"([0-9a-fA-F]{1,16})[ \t]*(;.*)?")


def request(target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"GET {target} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    if _CONTROL.search("".join(lines)):
        raise Setback("a key, a token or an ETag holds a control character", retry=False)
    return "\r\n".join(lines).encode("latin-1")


class _Input:
    """What a non-blocking socket receives.

    A socket's timeout wouldn't do. A signal handler may raise the same error just after some bytes
    have come, and reading on would then put the rest in their place.
    """

    def __init__(self, sock: socket.socket) -> None:
        self._socket, self._unread = sock, bytearray()
        self._failure: str | None = None

    def line(self) -> str:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > LONGEST_LINE:
                raise _garbled()
            piece = memoryview(bytearray(1 << 14))
            if not (count := self._receive(piece, 1)):
                raise Setback("the reply ended early")
            self._unread += piece[:count]
        line = self._unread[:end].decode("latin-1").rstrip("\r")
        del self._unread[: end + 1]
        return line

    def readinto(self, buffer: memoryview) -> int:
        if count := min(len(buffer), len(self._unread)):
            buffer[:count] = self._unread[:count]
            del self._unread[:count]
        return count or self._receive(buffer, len(buffer))

    def _receive(self, buffer: memoryview, enough: int) -> int:
        """Return a count of bytes, once there are `enough` or a tick has passed, or 0 at the end.

        The bytes that precede a failure are given first.
        """
        done, receive, clock = 0, self._socket.recv_into, time.monotonic
        deadline = clock() + waiting.TIMEOUT
        while not done:
            if self._failure or clock() > deadline:
                raise Setback(f"the reply broke off: {self._failure or 'the server is silent'}")
            waiting.checkpoint()
            tick = clock() + waiting.TICK
            # TLS gives 16 KiB at a time, so this loop is kept bare.
            while done < enough and not self._failure:
                try:
                    if not (count := receive(buffer[done:])):
                        return done
                    done += count
                except _NOT_YET:
                    self._wait(max(0, tick - clock()))
                except OSError as error:
                    # One without a number comes from a signal handler, such as an alarm's.
                    if error.errno is None:
                        raise
                    self._failure = describe(error)
                if clock() >= tick:
                    break
        return done

    def _wait(self, seconds: float) -> None:
        from urllib3.util import wait_for_read

        wait_for_read(self._socket, seconds)


class Reply:
    """The response that arrives on a socket. `release` hears whether that can be used again.

    `headers` has its names in lower case. `length` is the body's, if the server gave it.
    """

    def __init__(self, sock: socket.socket, release: Callable[[bool], None]) -> None:
        self._input, self._release = _Input(sock), release
        self._pid, self._closed = os.getpid(), False
        version, self.status, self.headers = self._head()
        self._chunked, self.length = self._framing()
        self.delimited = self._chunked or self.length is not None
        # The bytes to come of the body or the chunk. None means all until the server hangs up.
        self._left, self._begun = 0 if self._chunked else self.length, False
        wish = self.headers.get("connection", "").lower()
        self._lasting = "keep-alive" in wish if version == "0" else "close" not in wish

    def _head(self) -> tuple[str, int, dict[str, str]]:
        for _ in range(MOST_LINES):
            if not (found := _STATUS.fullmatch(self._input.line())):
                break
            status, headers = int(found[2]), self._headers()
            # Interim replies, such as 103, come before the real one.
            if status >= 200:
                return found[1], status, headers
        raise _garbled()

    def _headers(self) -> dict[str, str]:
        headers, name = dict[str, str](), ""
        for _ in range(MOST_LINES):
            if not (line := self._input.line()):
                return headers
            if name and line[0] in " \t":
                headers[name] = f"{headers[name]} {line.strip()}".strip()
                continue
            name, _, value = line.partition(":")
            name, value = name.rstrip().lower(), value.strip(" \t")
            # A proxy may repeat a header. Values that differ make a list.
            if headers.setdefault(name, value) != value:
                headers[name] += f", {value}"
        raise _garbled()

    def _framing(self) -> tuple[bool, int | None]:
        """Whether the body comes in chunks, and otherwise its length."""
        coding = _sole(self.headers.get("transfer-encoding", "").lower()) or "identity"
        length = self.headers.get("content-length")
        if self.status in (204, 304):
            return False, 0
        if coding == "chunked" or (coding == "identity" and length is None):
            return coding == "chunked", None
        if coding == "identity" and (found := re.fullmatch("[0-9]{1,19}", _sole(length or ""))):
            return False, int(found[0])
        raise _garbled()

    def _next_chunk(self) -> None:
        overlong = self._begun and self._input.line()
        if overlong or not (found := _CHUNK.fullmatch(self._input.line())):
            raise _garbled()
        self._left, self._begun = int(found[1], 16), True
        if not self._left:
            try:
                self._headers()
            except Setback:
                # The body is whole, even if the server hangs up before the lines that follow it.
                self._lasting = False
            self._chunked = False

    def readinto(self, buffer: memoryview) -> int:
        """Read some bytes, or none at the end of the body."""
        if self._pid != os.getpid():
            raise Setback("the connection belongs to the parent process")
        if self._chunked and not self._left:
            self._next_chunk()
        if self._left is None:
            return self._input.readinto(buffer)
        if not self._left:
            return 0
        if not (count := self._input.readinto(buffer[: self._left])):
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
        if not self._closed:
            self._closed, whole = True, self._left == 0 and not self._chunked
            self._release(whole and self._lasting and self._pid == os.getpid())


def _sole(value: str) -> str:
    """A header's value without repeats, so that "5, 5" is "5"."""
    return ",".join({each.strip() for each in value.split(",")})


def _garbled() -> Setback:
    return Setback("the reply is not valid HTTP. Are the scheme and the port right?")
