"""Kept-alive connections: to which host, through which proxy, and with which certificates.

urllib3 makes them, but its pools and responses are not used. They re-encode a signed URL, and copy
each byte on its way to the caller's buffer.
"""

from __future__ import annotations

import base64
import ssl
import string
import threading
import urllib.request
import weakref
from collections.abc import Mapping
from functools import lru_cache
from http.client import HTTPException
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, quote, unquote, urlsplit

from fastload._storage.remote import waiting
from fastload._storage.remote.secrets import describe
from fastload._storage.remote.waiting import Setback
from fastload._storage.remote.wire import Reply, request

if TYPE_CHECKING:
    from urllib3.connection import HTTPConnection

_PORTS = {"http": 80, "https": 443}


# A request asks several times, and a URL parses its host anew each time.
@lru_cache
def origin(url: SplitResult) -> tuple[str, str, int]:
    return url.scheme, url.hostname or "", url.port or _PORTS.get(url.scheme, 80)


@lru_cache
def host_of(url: SplitResult) -> str:
    """The value of the Host header."""
    scheme, name, port = origin(url)
    name = f"[{name.partition('%')[0]}]" if ":" in name else name.encode("idna").decode()
    return name if port == _PORTS[scheme] else f"{name}:{port}"


def login(url: SplitResult, header: str) -> dict[str, str]:
    """Turn the `user:password@` of a URL into a header."""
    if url.username is None:
        return {}
    pair = unquote(f"{url.username}:{url.password or ''}")
    return {header: "Basic " + base64.b64encode(pair.encode()).decode()}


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
        except (HTTPError, HTTPException, OSError, ValueError) as error:
            retry = not isinstance(error, ssl.SSLCertVerificationError)
            raise Setback(f"the request failed: {describe(error)}", retry=retry) from None

    def _get(self, url: SplitResult, headers: Mapping[str, str]) -> Reply:
        key = origin(url)
        proxy, idle = self._hosts.get(key) or self._hosts.setdefault(key, (_proxy_for(url), []))
        # Only spaces and what isn't ASCII are escaped, so a signature stays valid.
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        target = quote(target, safe=string.punctuation)
        headers = {"Host": host_of(url), "User-Agent": "fastload", **headers}
        if proxy and url.scheme == "http":
            target = f"http://{host_of(url)}{target}"
            headers |= login(proxy, "Proxy-Authorization")
        message = request(target, headers)
        connection = _reuse(idle) or self._connect(url, proxy)

        def release(reusable: bool) -> None:
            if reusable:
                idle.append(connection)
            else:
                connection.close()

        try:
            # A request is far smaller than an idle socket's buffer, so this never has to wait.
            connection.sock.sendall(message)
            return Reply(connection.sock, release)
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
        connection.sock.setblocking(False)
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
