"""Kept-alive connections: to which host, through which proxy, and with which certificates.

urllib3 connects, sends and reads. Its pools are not used, because they re-encode a URL's path and
query, which spoils a signature.
"""

from __future__ import annotations

import base64
import http.client
import io
import os
import ssl
import string
import threading
import urllib.request
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError
from urllib3.util import parse_url

from fastload._storage.remote.secrets import describe
from fastload._storage.remote.waiting import (
    TIMEOUT,
    InterruptibleSocket,
    RequestError,
    interruptibly,
)

# A body is read in pieces of this size, which are still in the CPU's cache when they are copied.
PIECE = 1 << 18

_PORTS = {"http": 80, "https": 443}


class Server(NamedTuple):
    scheme: str
    host: str
    port: int


# A request asks several times, and a URL parses its host anew each time.
@lru_cache
def server_of(url: SplitResult) -> Server:
    return Server(url.scheme, url.hostname or "", url.port or _PORTS.get(url.scheme, 80))


def login(url: SplitResult, header: str) -> dict[str, str]:
    """Turn the `user:password@` of a URL into a header."""
    if url.username is None:
        return {}
    pair = unquote(f"{url.username}:{url.password or ''}")
    return {header: "Basic " + base64.b64encode(pair.encode()).decode()}


class Connections:
    """The idle connections of one process, by server. It is thread-safe."""

    def __init__(self) -> None:
        self.ca_file: str | None = None
        self._tls: ssl.SSLContext | None = None
        self._tls_lock = threading.Lock()
        self._proxies: dict[Server, SplitResult | None] = {}
        self._idle: dict[Server, list[HTTPConnection]] = {}
        weakref.finalize(self, _close_all, self._idle)

    def get(self, url: SplitResult, headers: Mapping[str, str]) -> Reply:
        server = server_of(url)
        if server not in self._proxies:
            self._proxies[server] = _proxy_for(url)
        proxy = self._proxies[server]
        # Only spaces and what isn't ASCII are escaped, so a signature stays valid.
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        target = quote(target, safe=string.punctuation)
        headers = {"User-Agent": "fastload", "Accept-Encoding": "identity", **headers}
        if proxy and url.scheme == "http":
            target = f"http://{_authority(url)}{target}"
            headers |= login(proxy, "Proxy-Authorization")
        idle = self._idle.setdefault(server, [])
        connection = _reuse(idle) or self._connect(server, proxy)
        with _guarded(connection):
            connection.request(
                "GET", target, headers=headers, preload_content=False, decode_content=False
            )
            return Reply(connection, idle)

    def _connect(self, server: Server, proxy: SplitResult | None) -> HTTPConnection:
        made: list[HTTPConnection] = []

        def connect() -> None:
            try:
                made.append(self._new_connection(server, proxy))
                made[0].connect()
            except (HTTPError, http.client.HTTPException, OSError, ValueError) as error:
                retry = not isinstance(error, ssl.SSLCertVerificationError)
                raise RequestError(f"can't connect: {describe(error)}", retry=retry) from None

        interruptibly(connect, discard=lambda: _close_all({server: made}))
        connection = made[0]
        # From here on `_Response` does the waiting. A request fits in the socket's buffer.
        connection.timeout = 0
        connection.response_class = _Response
        return connection

    def _new_connection(self, server: Server, proxy: SplitResult | None) -> HTTPConnection:
        peer = server_of(proxy) if proxy else server
        if peer.scheme not in _PORTS:
            raise RequestError("the proxy's URL must start with http:// or https://", retry=False)
        if server.scheme == peer.scheme == "http":
            return HTTPConnection(peer.host, peer.port, timeout=TIMEOUT)
        # Loading the certificates costs more than a handshake, so it is done once.
        with self._tls_lock:
            self._tls = self._tls or ssl.create_default_context(cafile=self.ca_file)
        connection = HTTPSConnection(peer.host, peer.port, timeout=TIMEOUT, ssl_context=self._tls)
        if proxy and server.scheme == "https":
            connection.proxy = parse_url(f"{proxy.scheme}://{_authority(proxy)}")
            connection.proxy_config = ProxyConfig(self._tls, False, None, None)
            headers = login(proxy, "Proxy-Authorization")
            connection.set_tunnel(server.host, server.port, headers, proxy.scheme)
        return connection


class _Response(http.client.HTTPResponse):
    """The standard library's response, on which urllib3 builds, with waits that can be ended."""

    def __init__(self, sock: Any, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self._input = InterruptibleSocket(sock, self.fp)
        self.fp = io.BufferedReader(self._input)

    def begin(self) -> None:
        super().begin()
        # Either would pass unnoticed: half a header as a whole one, or the coding's bytes as data.
        if self._input.ended:
            raise RequestError("the reply ended early")
        if self.headers.get("transfer-encoding", "") not in ("", "identity") and not self.chunked:
            raise RequestError("the reply has an unknown transfer coding", retry=False)


class Reply:
    """A response whose body is still to be read. Closing it frees its connection.

    `length` is the body's, if the server gave it. Without that or chunks, it is not `delimited`.
    """

    def __init__(self, connection: HTTPConnection, idle: list[HTTPConnection]) -> None:
        self._response = connection.getresponse()
        self._connection = connection
        self._idle: list[HTTPConnection] | None = idle
        self._pid = os.getpid()
        self._ended = False
        self.status = self._response.status
        self.headers = self._response.headers
        self.length = self._response.length_remaining
        self.delimited = self._response.chunked or self.length is not None
        # The headers of the redirect that led here, if one did.
        self.redirect_headers: Mapping[str, str] = {}

    def read(self, limit: int) -> bytes:
        """Read up to `limit` bytes. Only the end of the body gives none."""
        if self._pid != os.getpid():
            raise RequestError("the connection belongs to the parent process")
        left = self._response.length_remaining
        with _guarded(self._connection):
            data = self._response.read(min(limit, PIECE, PIECE if left is None else left))
        self._ended = limit > 0 and not data
        return data

    def read_all(self, limit: int) -> bytes:
        """Read `limit` bytes, or fewer if the body has no more."""
        data = bytearray()
        while len(data) < limit and (piece := self.read(limit - len(data))):
            data += piece
        return bytes(data)

    def close(self) -> None:
        if self._idle is None:
            return
        idle, self._idle = self._idle, None
        finished = self._ended or self._response.length_remaining == 0
        self._response.close()
        if finished and self._pid == os.getpid():
            idle.append(self._connection)
        else:
            self._connection.close()


@contextmanager
def _guarded(connection: HTTPConnection) -> Iterator[None]:
    """Close the connection if anything goes wrong, and put the library's errors in safe words."""
    try:
        yield
    except BaseException as error:
        connection.close()
        for each in error, error.__cause__:
            # urllib3 takes a signal handler's error, such as an alarm's, for one of the socket's.
            from_library = isinstance(each, http.client.HTTPException | ssl.SSLError)
            if isinstance(each, OSError) and each.errno is None and not from_library:
                raise each from None
        if type(error) is http.client.BadStatusLine:
            raise RequestError("the reply is not HTTP. Are the scheme and port right?") from None
        if isinstance(error, HTTPError | http.client.HTTPException | OSError | ValueError):
            raise RequestError(f"the request failed: {describe(error)}") from None
        raise


def _close_all(idle: Mapping[Server, list[HTTPConnection]]) -> None:
    for connections in list(idle.values()):
        for connection in connections:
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


def _authority(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme)
    # ALL_PROXY often names a SOCKS proxy that is meant for other programs. botocore ignores it.
    if not proxy and not proxies.get("all", "").lower().startswith("socks"):
        proxy = proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(_authority(url)):
        return None
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        server_of(parts)
    except ValueError:
        raise RequestError("the proxy's URL has no valid host and port", retry=False) from None
    return parts
