"""One GET on a kept-alive connection.

urllib3 makes the connections, but its pools and responses are not used. They re-encode a signed
URL, copy each byte on its way to the caller's buffer, and can't wake up in the middle of a wait.
"""

from __future__ import annotations

import base64
import http.client
import io
import os
import socket
import ssl
import string
import threading
import time
import urllib.request
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from fastload._io.remote import waiting
from fastload._io.remote.secrets import describe
from fastload._io.remote.waiting import Setback

if TYPE_CHECKING:
    from urllib3.connection import HTTPConnection

_FAILURES = (OSError, ValueError, http.client.HTTPException)


def origin(url: SplitResult) -> tuple[str, str, int]:
    return url.scheme, url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def login(url: SplitResult, header: str) -> dict[str, str]:
    """Turn the `user:password@` of a URL into a header."""
    if url.username is None:
        return {}
    pair = unquote(f"{url.username}:{url.password or ''}")
    return {header: "Basic " + base64.b64encode(pair.encode()).decode()}


class _WakefulSocket(io.RawIOBase):
    """A socket's input, which calls the checkpoint each time that its short timeout passes."""

    def __init__(self, sock: socket.socket, file: io.BufferedReader) -> None:
        # The file keeps the socket open after the connection has let go of it.
        self._socket, self._file = sock, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = time.monotonic() + waiting.TIMEOUT
        while True:
            waiting.checkpoint()
            try:
                return self._socket.recv_into(buffer)
            except TimeoutError:
                if time.monotonic() >= end:
                    raise

    def close(self) -> None:
        self._file.close()
        super().close()


class _WakefulResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_WakefulSocket(sock, self.fp))


class Reply:
    """A response. Closing it keeps the connection only if the body was read to its end."""

    def __init__(
        self, raw: http.client.HTTPResponse, connection: HTTPConnection, idle: list[HTTPConnection]
    ) -> None:
        self.status, self.length = raw.status, raw.length
        self.headers = {name.lower(): value.strip() for name, value in raw.headers.items()}
        self.delimited = raw.length is not None or raw.chunked
        self._raw, self._connection, self._idle = raw, connection, idle
        self._pid, self._sound = os.getpid(), True

    def readinto(self, buffer: memoryview) -> int:
        """Read some bytes, or none at the end of the body."""
        if self._pid != os.getpid():
            raise Setback("the connection belongs to the parent process")
        self._sound = False
        try:
            count = self._raw.readinto(buffer)
        except _FAILURES as error:
            raise Setback(f"the reply broke off: {describe(error)}") from None
        if not count and self._raw.length:
            raise Setback("the reply ended early")
        self._sound = True
        return count

    def read(self, limit: int) -> bytes:
        """Read `limit` bytes, or fewer at the end of the body."""
        data = bytearray()
        piece = memoryview(bytearray(min(limit, 1 << 18)))
        while len(data) < limit and (count := self.readinto(piece[: limit - len(data)])):
            data += piece[:count]
        return bytes(data)

    def close(self) -> None:
        whole = self._sound and (self._raw.isclosed() or self._raw.length == 0)
        self._raw.close()
        if whole and not self._raw.will_close and self._pid == os.getpid():
            self._idle.append(self._connection)
        else:
            self._connection.close()


class Connections:
    """The idle connections of one process, by host. It is thread-safe."""

    def __init__(self, ca_file: str | None) -> None:
        self._ca_file, self._tls_lock = ca_file, threading.Lock()
        self._tls: ssl.SSLContext | None = None
        self._hosts: dict[object, tuple[SplitResult | None, list[HTTPConnection]]] = {}
        weakref.finalize(self, _close_idle, self._hosts)

    def get(self, url: SplitResult, headers: Mapping[str, str]) -> Reply:
        from urllib3.exceptions import HTTPError

        try:
            return self._get(url, headers)
        except (HTTPError, *_FAILURES) as error:
            retry = not isinstance(error, ssl.SSLCertVerificationError)
            raise Setback(f"the request failed: {describe(error)}", retry=retry) from None

    def _get(self, url: SplitResult, headers: Mapping[str, str]) -> Reply:
        key = origin(url)
        proxy, idle = self._hosts.get(key) or self._hosts.setdefault(key, (_proxy_for(url), []))
        # Only spaces and what isn't ASCII are escaped, so a signature stays valid.
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        target = quote(target, safe=string.punctuation)
        if proxy and url.scheme == "http":
            target = f"http://{url.netloc.rpartition('@')[2]}{target}"
            headers = {**headers, **login(proxy, "Proxy-Authorization")}
        connection = _reuse(idle) or self._connect(url, proxy)
        try:
            connection.request("GET", target, headers=headers)
            return Reply(http.client.HTTPConnection.getresponse(connection), connection, idle)
        except BaseException:
            connection.close()
            raise

    def _connect(self, url: SplitResult, proxy: SplitResult | None) -> HTTPConnection:
        from urllib3.connection import HTTPConnection, HTTPSConnection

        scheme, host, port = origin(proxy or url)
        if proxy and scheme != "http":
            raise Setback("the proxy's own URL must start with http://", retry=False)
        connection: HTTPConnection
        if url.scheme == "https":
            # Loading the certificates costs more than a handshake, so it is done once.
            with self._tls_lock:
                self._tls = self._tls or ssl.create_default_context(cafile=self._ca_file)
            connection = HTTPSConnection(host, port, ssl_context=self._tls)
            if proxy:
                connection.set_tunnel(*origin(url)[1:], login(proxy, "Proxy-Authorization"))
        else:
            connection = HTTPConnection(host, port)
        connection.timeout = waiting.TIMEOUT
        waiting.aside(connection.connect, discard=connection.close)
        connection.timeout, connection.response_class = waiting.TICK, _WakefulResponse
        return connection


def _close_idle(hosts: Mapping[object, tuple[object, list[HTTPConnection]]]) -> None:
    for _, idle in list(hosts.values()):
        while connection := _reuse(idle):
            connection.close()


def _reuse(idle: list[HTTPConnection]) -> HTTPConnection | None:
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        if connection.is_connected:
            return connection
        connection.close()


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.rpartition("@")[2]):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")
