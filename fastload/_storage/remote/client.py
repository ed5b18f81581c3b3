"""One GET from start to finish: redirects, who may see which header, and what a status means."""

import re
import string
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from fastload._storage.remote.connections import Connections, Reply, login, server_of
from fastload._storage.remote.statuses import status_error
from fastload._storage.remote.waiting import RequestError

MOST_REDIRECTS = 10

# The statuses that say something about the object, and are for the caller to judge.
_ANSWERS = (200, 206, 412, 416)
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADER = re.compile(r"(?!(range|if-match|host|accept-encoding)\n)[\w-]+\n[ -~]*", re.I | re.A)


class Redirect(NamedTuple):
    location: str
    headers: Mapping[str, str]


def parse(url: str) -> SplitResult | None:
    """Split an HTTP URL, or return None. The parser's own error might quote a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and server_of(parts).host:
            return parts
    return None


class Client:
    """Sends requests, with the user's `headers`. A service's client overrides the two hooks."""

    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        headers = headers or {}
        for name, value in headers.items():
            if not isinstance(value, str) or not _HEADER.fullmatch(f"{name}\n{value}"):
                raise ValueError(
                    "storage_options['headers'] must map names to lines of ASCII text, "
                    "and can't set Range, If-Match, Host or Accept-Encoding"
                )
        # With one spelling for each name, no header is sent twice.
        self._headers = {str(name).title(): value for name, value in headers.items()}
        self._connections = Connections()

    def after_fork(self) -> None:
        ca_file = self._connections.ca_file
        self._connections = Connections()
        self._connections.ca_file = ca_file

    def _address(self, url: str) -> tuple[str, Mapping[str, str]]:
        """Return where to send a request, and the headers that only that server may see."""
        return url, {**login(urlsplit(url), "Authorization"), **self._headers}

    def _inspect(self, url: str, sent: Mapping[str, str], reply: Reply, body: bytes) -> None:
        """Raise if a failed reply means more to this service than its status says."""

    def get(self, url: str, headers: Mapping[str, str], redirects: dict[str, Redirect]) -> Reply:
        """Make one attempt. `redirects` remembers where a URL led, for as long as that works."""
        if known := redirects.get(url):
            try:
                return self._follow(url, headers, redirects, known)
            except RequestError as error:
                redirects.pop(url, None)
                if error.retry:
                    raise
            # The target has expired, or was signed for the range of the request that led to it.
            # Asking without a range gives one that serves them all.
            try:
                return self._follow(url, headers, redirects, hide_range=True)
            except RequestError as error:
                if error.retry:
                    raise
        return self._follow(url, headers, redirects)

    def _follow(
        self,
        url: str,
        headers: Mapping[str, str],
        redirects: dict[str, Redirect],
        redirect: Redirect | None = None,
        hide_range: bool = False,
    ) -> Reply:
        location, private = self._address(url)
        home = server_of(urlsplit(location))
        for _ in range(MOST_REDIRECTS + 1):
            location = redirect.location if redirect else location
            parts = urlsplit(location)
            at_home = server_of(parts) == home
            sent = {**private, **headers} if at_home else dict(headers)
            range_hidden = hide_range and at_home and "Range" in sent
            if range_hidden:
                del sent["Range"]
            reply = self._connections.get(parts, sent)
            if reply.status not in _ANSWERS:
                with closing(reply):
                    body = reply.read_all(1 << 14)
                self._inspect(url, private, reply, body)
                redirect = _redirect_of(reply, location)
            elif range_hidden:
                # This server has the object itself, so it needs the range after all.
                reply.close()
                hide_range = False
            else:
                if redirect:
                    redirects[url] = redirect
                    reply.redirect_headers = redirect.headers
                return reply
        raise RequestError("the server redirects too often", retry=False)


def _redirect_of(reply: Reply, base: str) -> Redirect:
    if reply.status not in _REDIRECTS or "location" not in reply.headers:
        raise status_error(reply.status, reply.headers)
    location = quote(reply.headers["location"], safe=string.punctuation, encoding="latin-1")
    with suppress(ValueError):
        location = location if parse(location) else urljoin(base, location)
    target = parse(location)
    if target is None or (urlsplit(base).scheme, target.scheme) == ("https", "http"):
        raise RequestError("the server redirects to an invalid or less secure URL", retry=False)
    return Redirect(location, reply.headers)
