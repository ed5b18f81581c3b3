"""Buckets. botocore finds keys and endpoints, and signs. The requests are plain HTTP."""

import re
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

from fastload._storage.remote.aws import Account
from fastload._storage.remote.client import Client, parse
from fastload._storage.remote.connections import Reply
from fastload._storage.remote.http import HttpObject
from fastload._storage.remote.secrets import public_name
from fastload._storage.remote.statuses import status_error
from fastload._storage.remote.store import Listed, Listing, ObjectStore, RemoteObject, check_options
from fastload._storage.remote.waiting import RequestError, Retries

_OPTIONS: dict[str, type] = {
    **dict.fromkeys(["endpoint_url", "key", "secret", "token", "profile", "region"], str),
    "anon": bool,
}
_LARGEST_PAGE = 1 << 24
_STALE_KEYS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
# The first is what a bucket in an opt-in region answers when it is asked in another.
_WRONG_REGION = ("IllegalLocationConstraintException", "PermanentRedirect")


class _Query(str):
    """A bucket's URL with a query, as opposed to a key that holds a question mark."""


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise ValueError("an S3 URL is s3://bucket/key, with no wildcard or login in the bucket")
    return bucket, key


class S3Client(Client):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(options.get("headers"))
        self.account = Account(options)
        self._renewable = not options.get("key")

    def after_fork(self) -> None:
        super().after_fork()
        self.account.after_fork()

    def _address(self, url: str) -> tuple[str, Mapping[str, str]]:
        bucket, key = _split(url)
        base = self.account.endpoint(bucket).url
        if parse(base) is None:
            raise RequestError("the AWS endpoint must be an http:// or https:// URL", retry=False)
        self._connections.ca_file = self.account.ca_file
        if isinstance(url, _Query):
            # A bucket that is a host has the path "/".
            address = base + key if urlsplit(base).path else f"{base}/{key}"
        else:
            address = f"{base}/{quote(key)}"
        return address, self.account.sign(bucket, address, self._headers)

    def _inspect(self, url: str, sent: Mapping[str, str], reply: Reply, body: bytes) -> None:
        # The rest of the body may quote the key and the token.
        code = _element(body, "Code")
        if reply.status in (301, 307, 400):
            bucket = _split(url)[0]
            region = reply.headers.get("x-amz-bucket-region") or _element(body, "Region")
            if not region and code in _WRONG_REGION:
                region = self.account.ask_region(bucket)
            signed_for_it = f"/{region}/" in sent.get("Authorization", "")
            if re.fullmatch(r"[\w-]{1,40}", region) and not signed_for_it:
                self.account.move(bucket, region)
                raise RequestError(f"the bucket is in the region {region}")
        if code and reply.status >= 400:
            if code in _STALE_KEYS:
                self.account.forget_keys()
                problem = f"the server answered {reply.status} ({code})"
                raise RequestError(problem, PermissionError, retry=self._renewable)
            if code == "RequestTimeout":
                raise RequestError(f"the server answered {reply.status} ({code})")
            raise status_error(reply.status, reply.headers, f" ({code})")


def _element(body: bytes, name: str) -> str:
    found = re.search(rf"<{name}>([\w-]{{1,40}})</{name}>", body.decode("latin-1"), re.ASCII)
    return found[1] if found else ""


class S3Object(HttpObject):
    def _may_be_encoded(self) -> bool:
        # A bucket sends what was stored.
        return True


class S3Store(ObjectStore):
    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        check_options(scheme, options, _OPTIONS)
        key, secret, token, endpoint = map(options.get, ["key", "secret", "token", "endpoint_url"])
        if bool(key) != bool(secret) or (token and not key):
            raise ValueError("storage_options needs both 'key' and 'secret', or neither")
        if endpoint and parse(endpoint) is None:
            raise ValueError("storage_options['endpoint_url'] must be an http:// or https:// URL")
        self._client = S3Client(options)

    def after_fork(self) -> None:
        self._client.after_fork()

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        _split(url)
        return S3Object(self._client, url, size, version)

    def list(self, prefix: str, recursive: bool) -> Listing:
        bucket, start = _split(prefix)
        root = f"{prefix.partition('://')[0]}://{bucket}/"
        name = public_name(prefix)
        if Retries(name).run(partial(self._client.account.endpoint, bucket)).express:
            # S3 Express lists only whole folders.
            start = start[: start.rfind("/") + 1]
        query = {"list-type": "2", "encoding-type": "url", "prefix": start}
        if not recursive:
            query["delimiter"] = "/"
        entries = Listing()
        tokens = {""}

        def next_page() -> bool:
            url = _Query(f"{root}?{urlencode(query, quote_via=quote)}")
            with closing(self._client.get(url, {}, {})) as reply:
                page, token = _parse_page(reply.read_all(_LARGEST_PAGE), root)
            if token in tokens:
                raise RequestError("the server's listing doesn't advance")
            entries.extend(entry for entry in page if entry.url.startswith(prefix))
            if token is not None:
                tokens.add(token)
                query["continuation-token"] = token
            return token is not None

        while Retries(name).run(next_page):
            pass
        return entries


def _etag(item: ElementTree.Element) -> str | None:
    # Some servers leave out in a listing the quotes that they send in a header.
    tag = item.findtext("{*}ETag", "").strip('"')
    return f'"{tag}"' if tag else None


def _parse_page(body: bytes, root: str) -> tuple[Listing, str | None]:
    """Return a ListObjectsV2 page's entries, and the token for the next page if there is one."""
    try:
        page = ElementTree.fromstring(body)
        if not page.tag.endswith("ListBucketResult"):
            raise ValueError
        decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
        entries = [
            Listed(root + key, int(item.findtext("{*}Size", "")), _etag(item))
            for item in page.iterfind("{*}Contents")
            # A key that ends in a slash only marks a folder.
            if not (key := decode(item.findtext("{*}Key", ""))).endswith("/")
        ]
    except (ElementTree.ParseError, ValueError, LookupError):
        raise RequestError("the reply is not an S3 listing. Is the endpoint right?") from None
    for folder in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
        entries.append(Listed(root + decode(folder.text or ""), 0, None))
    more = page.findtext("{*}IsTruncated") == "true"
    return entries, page.findtext("{*}NextContinuationToken", "") if more else None
