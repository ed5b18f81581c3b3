"""Objects on a web server: ranges and versions."""

import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

from fastload._storage.remote.client import Client, Redirect, parse
from fastload._storage.remote.connections import PIECE, Reply
from fastload._storage.remote.store import (
    Listing,
    ObjectStore,
    RangesIgnored,
    RemoteObject,
    check_options,
)
from fastload._storage.remote.waiting import RequestError, Retries
from fastload._values.errors import printable

_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")


class HttpStore(ObjectStore):
    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        check_options(scheme, options, {})
        self._client = Client(options.get("headers"))

    def after_fork(self) -> None:
        self._client.after_fork()

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        if parse(url) is None:
            raise ValueError("the URL has no valid host and port. Percent-encode any password.")
        return HttpObject(self._client, url, size, version)

    def list(self, prefix: str, recursive: bool) -> Listing:
        raise ValueError("a web server can't be listed. Name the files, as in {000..127}.tar.")


class HttpObject(RemoteObject):
    def __init__(self, client: Client, url: str, size: int | None, version: str | None) -> None:
        super().__init__(url, size, version)
        self._client = client
        self._redirects: dict[str, Redirect] = {}

    def _head(self, n: int) -> bytes:
        def attempt() -> bytes:
            reply, length = self._get(0, max(n, 1))
            with closing(reply):
                data = reply.read_all(n if length is None else min(n, length))
            if length is None and len(data) < n:
                self._ends_at(len(data))
            elif length is not None and len(data) < min(n, length):
                raise RequestError("the reply ended early")
            return data

        data = Retries(self.name).run(attempt)
        # A server may send less of a range than was asked for.
        rest = bytearray(max(0, min(n, self.size or 0) - len(data)))
        if rest:
            self._readinto(memoryview(rest), len(data))
        return data + rest

    def _readinto(self, buffer: memoryview, offset: int) -> None:
        stop = offset + len(buffer)
        retries = Retries(self.name)
        done = 0

        def attempt() -> None:
            nonlocal done
            reply, length = self._get(offset + done, stop)
            with closing(reply):
                self._check_range(offset, stop)
                if not self.ranged or length is None:
                    return
                start, end = done, done + length
                while done < end:
                    if not (data := reply.read(end - done)):
                        raise RequestError("the reply ended early")
                    buffer[done : done + len(data)] = data
                    done += len(data)
                    if done - start >= PIECE or done == end:
                        retries.failures = 0

        while done < len(buffer):
            if not self.ranged:
                raise RangesIgnored(printable(f"{self.name}: the server ignores ranges"))
            retries.run(attempt)

    def _chunks(self) -> Iterator[bytes]:
        retries = Retries(self.name)
        done = checksum = 0
        reply: Reply | None = None

        def attempt() -> bytes:
            nonlocal reply
            current, reply = reply, None
            if current is None:
                stack.close()
                current = stack.enter_context(closing(self._get(0, None)[0]))
                self._skip(current, done, checksum)
            if not (data := current.read(PIECE)):
                self._ends_at(done)
            reply = current
            return data

        with ExitStack() as stack:
            while data := retries.run(attempt):
                done += len(data)
                self._check_range(0, done)
                if self.version is None:
                    checksum = zlib.crc32(data, checksum)
                if len(data) == PIECE:
                    retries.failures = 0
                yield data

    def _skip(self, reply: Reply, count: int, checksum: int) -> None:
        """Pass over what an earlier reply gave, which is the only way to resume without ranges."""
        found = 0
        while count and (data := reply.read(count)):
            count -= len(data)
            found = zlib.crc32(data, found)
        if count or (self.version is None and found != checksum):
            raise self._changed()

    def _ends_at(self, size: int) -> None:
        if self.size is not None and size < self.size:
            raise RequestError("the reply ended early")
        self._observe(size, None)

    def _get(self, start: int, stop: int | None) -> tuple[Reply, int | None]:
        """Ask for a range, or for everything. Return the reply, and how many bytes it promises."""
        headers = self._conditions()
        if stop is not None:
            headers["Range"] = f"bytes={start}-{stop - 1}"
        reply = self._client.get(self._url, headers, self._redirects)
        try:
            return reply, self._check(reply, start, stop)
        except BaseException:
            reply.close()
            raise

    def _conditions(self) -> dict[str, str]:
        # Only a strong ETag can be matched.
        if self.version and self.version.startswith('"'):
            return {"If-Match": self.version}
        return {}

    def _version_in(self, reply: Reply) -> str | None:
        return reply.headers.get("etag") or reply.headers.get("last-modified")

    def _may_be_encoded(self) -> bool:
        """Whether a Content-Encoding describes the object itself, as it often does a .gz file."""
        return self.name.split("?")[0].endswith("gz")

    def _check(self, reply: Reply, start: int, stop: int | None) -> int | None:
        content_range = reply.headers.get("content-range", "")
        if reply.status == 412 or (reply.status == 416 and self.size):
            raise self._changed()
        if reply.status == 416:
            if start or content_range not in ("", "bytes */0") or stop is None:
                raise RequestError(f"the server has no bytes from {start:,} on", retry=False)
            self._observe(0, None)
            return 0
        encoding = reply.headers.get("content-encoding", "")
        if encoding not in ("", "identity") and not self._may_be_encoded():
            raise RequestError("the server compresses its reply, though asked not to", retry=False)
        everything = f"bytes 0-{(reply.length or 0) - 1}/{reply.length}"
        if reply.status == 200 and content_range in ("", everything):
            if not reply.delimited and self.size is None:
                problem = "the server gives no length, so a cut can't be noticed"
                raise RequestError(problem, retry=False)
            self._observe(reply.length, self._version_in(reply))
            if stop is not None and reply.length != 0:
                self.ranged = False
            return reply.length
        if stop is not None and (found := _CONTENT_RANGE.fullmatch(content_range)):
            first, last, size = map(int, found.groups())
            self._observe(size, self._version_in(reply))
            length = last + 1 - first
            if start == first <= last < min(stop, size) and reply.length in (None, length):
                return length
        raise RequestError("the server sent another range than the one asked for")
