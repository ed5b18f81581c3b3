"""Objects on a web server: redirects, statuses, ranges and versions."""

import re
import string
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, ClassVar
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from fastload._storage.remote.connections import Connections, login, origin
from fastload._storage.remote.store import (
    Listing,
    ObjectStore,
    RangesIgnored,
    RemoteObject,
    require,
)
from fastload._storage.remote.waiting import Attempts, Setback
from fastload._storage.remote.wire import Reply
from fastload._values.errors import printable

# A whole object is handed on in pieces of this size. A read that gets as far has its retries back.
PIECE = 1 << 18
MOST_REDIRECTS = 10

_HEADER = re.compile(r"(?!(range|if-match|host|accept-encoding)\n)[\w-]+\n[ -~]*", re.I | re.A)
_KINDS: dict[int, type[OSError]] = {
    **dict.fromkeys([401, 403, 407], PermissionError),
    **dict.fromkeys([404, 410], FileNotFoundError),
}


def parse(url: str) -> SplitResult | None:
    """Split an HTTP URL, or return None. The parser's own error might quote a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and origin(parts)[1]:
            return parts
    return None


class HttpStore(ObjectStore):
    OPTIONS: ClassVar[Mapping[str, type]] = {"headers": Mapping}

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        for name, value in options.items():
            if name not in self.OPTIONS:
                known = ", ".join(self.OPTIONS)
                raise ValueError(f"storage_options for {scheme}:// takes {known}, not {name!r}")
            if value is not None and not isinstance(value, self.OPTIONS[name]):
                raise TypeError(
                    f"storage_options[{name!r}] must be a {self.OPTIONS[name].__name__}"
                )
        headers = options.get("headers") or {}
        for name, value in headers.items():
            if not isinstance(value, str) or not _HEADER.fullmatch(f"{name}\n{value}"):
                raise ValueError(
                    "storage_options['headers'] must map names to lines of ASCII text, "
                    "and can't set Range, If-Match, Host or Accept-Encoding"
                )
        # With one spelling for each name, no header is sent twice.
        self._headers = {str(name).title(): value for name, value in headers.items()}
        require("urllib3", scheme)
        super().__init__(scheme, options)

    def reset(self) -> None:
        self._connections = Connections(None)

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        self._check_url(url)
        return HttpObject(self, url, size, version)

    def _check_url(self, url: str) -> None:
        if parse(url) is None:
            raise ValueError("the URL has no valid host and port. Percent-encode any password.")

    def _starting_with(self, prefix: str, recursive: bool) -> Listing:
        raise ValueError("a web server can't be listed. Name the files, as in {000..127}.tar.")

    def get(self, url: str, headers: dict[str, str], moved: dict[str, str]) -> Reply:
        """Make one attempt. `moved` remembers where redirects led, for as long as that works."""
        home, private = self._address(url)
        location, remembered = moved.get(url, home), url in moved
        first = urlsplit(home)
        try:
            for _ in range(MOST_REDIRECTS + 1):
                parts = urlsplit(location)
                own = private if origin(parts) == origin(first) else {}
                reply = self._connections.get(
                    parts, {**own, **headers, "Accept-Encoding": "identity"}
                )
                if reply.status in (200, 206, 412, 416):
                    if location != home:
                        moved[url] = location
                    return reply
                with closing(reply):
                    body = reply.read(1 << 14)
                self._inspect(url, private, reply, body)
                if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                    raise refusal(reply)
                location = _follow(location, reply.headers["location"])
            raise Setback("the server redirects too often", retry=False)
        except Setback as setback:
            # A signed target expires, so the next attempt asks for a new one.
            moved.pop(url, None)
            setback.retry |= remembered
            raise

    def _address(self, url: str) -> tuple[str, dict[str, str]]:
        """Return where to send a request, and the headers that only that host may see."""
        return url, {**login(urlsplit(url), "Authorization"), **self._headers}

    def _inspect(self, url: str, sent: dict[str, str], reply: Reply, body: bytes) -> None:
        """Raise a Setback if a failed reply means more to this store than its status says."""


def refusal(reply: Reply, detail: str = "") -> Setback:
    after = reply.headers.get("retry-after", "")
    return Setback(
        f"the server answered {reply.status}{detail}",
        _KINDS.get(reply.status, OSError),
        retry=reply.status in (408, 429) or reply.status >= 500,
        pause=float(after) if after.isdecimal() else 0,
    )


def _follow(base: str, location: str) -> str:
    location = quote(location, safe=string.punctuation, encoding="latin-1")
    with suppress(ValueError):
        location = location if parse(location) else urljoin(base, location)
    target = parse(location)
    if target is None or (urlsplit(base).scheme, target.scheme) == ("https", "http"):
        raise Setback("the server redirects to an invalid or less secure URL", retry=False)
    return location


class HttpObject(RemoteObject):
    _store: HttpStore

    def __init__(self, store: HttpStore, url: str, size: int | None, version: str | None) -> None:
        super().__init__(store, url, size, version)
        self._moved: dict[str, str] = {}

    def head(self, n: int) -> bytes:
        def attempt() -> bytes:
            with closing(self._get(0, max(n, 1))) as reply:
                data = reply.read(n) if self.size != 0 else b""
            if len(data) < n:
                self._ends_at(len(data))
            return data

        return Attempts(self.name).run(attempt)

    def readinto(self, buffer: memoryview, offset: int) -> None:
        stop = offset + buffer.nbytes
        self._check_range(offset, stop)
        if offset == stop:
            return
        view, attempts, done = buffer.cast("B"), Attempts(self.name), 0

        def attempt() -> None:
            nonlocal done
            if self.ranged:
                with closing(self._get(offset + done, stop)) as reply:
                    self._check_range(offset, stop)
                    goal = done + PIECE
                    while self.ranged and done < len(view):
                        if not (count := reply.readinto(view[done:])):
                            raise Setback("the reply ended early")
                        if (done := done + count) >= goal:
                            attempts.failures = 0
            if done < len(view):
                raise RangesIgnored(printable(f"{self.name}: the server ignores ranges"))

        attempts.run(attempt)

    def chunks(self) -> Iterator[bytes]:
        attempts, done = Attempts(self.name), 0
        reply: Reply | None = None

        def attempt() -> bytes:
            nonlocal reply
            current, reply = reply, None
            if current is None:
                # Without ranges, the only way to resume is to pass over what came before.
                stack.close()
                current, skipped = stack.enter_context(closing(self._get(0, None))), 0
                while skipped < done:
                    if not (count := len(current.read(min(done - skipped, PIECE)))):
                        raise self._changed()
                    skipped += count
            if not (data := current.read(PIECE)):
                self._ends_at(done)
            reply = current
            return data

        with ExitStack() as stack:
            while data := attempts.run(attempt):
                done += len(data)
                self._check_range(0, done)
                if len(data) == PIECE:
                    attempts.failures = 0
                yield data

    def _ends_at(self, size: int) -> None:
        if self.size is not None and size < self.size:
            raise Setback("the reply ended early")
        self._observe(size, None)

    def _get(self, start: int, stop: int | None) -> Reply:
        """Ask for a range, or for everything, and return a reply whose headers were checked."""
        headers = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
        # Only a strong ETag can be matched.
        if self.version and self.version.startswith('"'):
            headers["If-Match"] = self.version
        reply = self._store.get(self._url, headers, self._moved)
        try:
            self._check(reply, start, stop)
        except BaseException:
            reply.close()
            raise
        return reply

    def _check(self, reply: Reply, start: int, stop: int | None) -> None:
        if reply.status == 412:
            raise self._changed()
        span = reply.headers.get("content-range", "")
        if reply.status == 416:
            if self.size:
                raise self._changed()
            if start or span not in ("", "bytes */0") or stop is None:
                raise Setback(f"the server has no bytes from {start:,} on", retry=False)
            return self._observe(0, None)
        # A bucket sends what was stored, and a .gz file is often labelled as encoded.
        stored = self._store.scheme == "s3" or self.name.split("?")[0].endswith("gz")
        if reply.headers.get("content-encoding", "identity") not in ("", "identity") and not stored:
            raise Setback("the server compresses its reply, though asked not to", retry=False)
        version = reply.headers.get("etag") or reply.headers.get("last-modified")
        whole = ("", f"bytes 0-{(reply.length or 0) - 1}/{reply.length}")
        if reply.status == 200 and span in whole:
            if not reply.delimited and self.size is None:
                raise Setback("the server gives no length, so a cut can't be noticed", retry=False)
            self._observe(reply.length, version)
            if stop is not None and reply.length != 0:
                self.ranged = False
            return None
        found = re.fullmatch(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})", span)
        if found and stop is not None:
            first, last, size = map(int, found.groups())
            self._observe(size, version)
            end = min(stop, size)
            if (first, last + 1) == (start, end) and reply.length in (None, end - start):
                return None
        raise Setback("the server sent another range than the one asked for")
