"""Buckets. botocore finds credentials and endpoints; the requests are plain HTTP."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, ClassVar, TypeVar
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from fastload._storage.remote.connections import Connections
from fastload._storage.remote.http import HttpStore, parse, refusal
from fastload._storage.remote.secrets import describe, public_name
from fastload._storage.remote.signing import signed
from fastload._storage.remote.store import Listed, Listing, require
from fastload._storage.remote.waiting import Attempts, Setback, aside
from fastload._storage.remote.wire import Reply

T = TypeVar("T")

_LARGEST_PAGE = 1 << 24
_STALE = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_ADVICE = {
    "NoCredentialsError": "no AWS credentials were found. "
    "For a public bucket, pass storage_options={'anon': True}.",
    "ProfileNotFound": "the AWS profile was not found",
}


class _Query(str):
    """A bucket's URL with a query, as opposed to a key that holds a question mark."""


class S3Store(HttpStore):
    OPTIONS: ClassVar[Mapping[str, type]] = {
        **dict.fromkeys(["endpoint_url", "key", "secret", "token", "profile", "region"], str),
        "anon": bool,
        "headers": Mapping,
    }

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        super().__init__(scheme, options)
        key, secret, token, endpoint = map(options.get, ["key", "secret", "token", "endpoint_url"])
        if bool(key) != bool(secret) or (token and not key):
            raise ValueError("storage_options needs both 'key' and 'secret', or neither")
        if endpoint and parse(endpoint) is None:
            raise ValueError("storage_options['endpoint_url'] must be an http:// or https:// URL")
        require("botocore.session", scheme)
        self._regions: dict[str, str] = {}  # By bucket, once a server has named one.
        self._endpoints: dict[str | None, tuple[str, str]] = {}  # URL and region to sign for.

    def reset(self) -> None:
        self._connections = Connections(os.environ.get("AWS_CA_BUNDLE") or None)
        self._lock = threading.Lock()
        self._credentials: Any = None

    def _check_url(self, url: str) -> None:
        if not re.match(r"[\w.-]+(/|\Z)", url.partition("://")[2], re.ASCII):
            raise ValueError(
                "an S3 URL is s3://bucket/key, with no wildcard or login in the bucket"
            )

    def _address(self, url: str) -> tuple[str, dict[str, str]]:
        bucket, _, key = url.partition("://")[2].partition("/")
        hint = self._regions.get(bucket)
        base, region = self._endpoints.get(hint) or self._ask(partial(self._find_endpoint, hint))
        if parse(base) is None:
            raise Setback("the AWS endpoint must be an http:// or https:// URL", retry=False)
        # Amazon wants the bucket in the host name, where its certificate allows that.
        amazon = re.fullmatch(r"https://(s3[\w.-]*\.amazonaws\.com)", base)
        if amazon and re.fullmatch(r"[a-z0-9-]+", bucket):
            base = f"https://{bucket}.{amazon[1]}"
        else:
            base = f"{base}/{bucket}"
        address = f"{base}/{key if isinstance(url, _Query) else quote(key)}"
        if self.options.get("anon"):
            return address, self._headers
        credentials = self._credentials
        if credentials is None:
            keys = self._ask(self._find_keys)
        elif hasattr(credentials, "refresh_needed") and credentials.refresh_needed():
            # botocore lets one thread renew while the others go on with keys that still work.
            keys = aside(partial(_quietly, credentials.get_frozen_credentials))
        else:
            keys = _quietly(credentials.get_frozen_credentials)
        return address, signed(address, self._headers, keys, region)

    def _ask(self, question: Callable[[], T]) -> T:
        """Call botocore, which may wait on a program or on the network, one thread at a time."""

        def locked() -> T:
            with self._lock:
                return _quietly(question)

        return aside(locked)

    def _session(self) -> Any:
        from botocore.session import Session

        return Session(profile=self.options.get("profile"))

    def _find_endpoint(self, hint: str | None) -> tuple[str, str]:
        from botocore import UNSIGNED
        from botocore.config import Config

        if hint not in self._endpoints:
            found = self._session().create_client(
                "s3",
                region_name=hint or self.options.get("region") or os.environ.get("AWS_REGION"),
                endpoint_url=self.options.get("endpoint_url"),
                config=Config(signature_version=UNSIGNED),
            )
            region = found.meta.region_name.replace("aws-global", "us-east-1")
            self._endpoints[hint] = found.meta.endpoint_url.rstrip("/"), region
        return self._endpoints[hint]

    def _find_keys(self) -> Any:
        from botocore.credentials import Credentials
        from botocore.exceptions import NoCredentialsError

        credentials = self._credentials
        if credentials is None and self.options.get("key"):
            credentials = Credentials(*map(self.options.get, ["key", "secret", "token"]))
        credentials = self._credentials = credentials or self._session().get_credentials()
        if credentials is None:
            raise NoCredentialsError
        return credentials.get_frozen_credentials()

    def _inspect(self, url: str, sent: dict[str, str], reply: Reply, body: bytes) -> None:
        bucket = url.partition("://")[2].partition("/")[0]
        named = re.search(rb"<Region>([\w-]{1,40})</Region>", body)
        region = reply.headers.get("x-amz-bucket-region") or (named[1].decode() if named else "")
        if reply.status in (301, 307, 400) and re.fullmatch(r"[\w-]{1,40}", region):
            self._regions[bucket] = region
            if f"/{region}/s3/" not in sent.get("Authorization", ""):
                raise Setback(f"the bucket is in the region {region}")
        # The rest of the body may quote the key and the token.
        found = re.search(rb"<Code>([A-Za-z]{1,40})</Code>", body)
        if found and reply.status >= 400:
            code = found[1].decode()
            setback = refusal(reply, f" ({code})")
            setback.retry |= code == "RequestTimeout"
            if code in _STALE:
                self._credentials = None
                setback.kind, setback.retry = PermissionError, not self.options.get("key")
            raise setback

    def _starting_with(self, prefix: str, recursive: bool) -> Listing:
        self._check_url(prefix)
        scheme, _, path = prefix.partition("://")
        bucket, _, start = path.partition("/")
        root, name = f"{scheme}://{bucket}/", public_name(prefix)
        query = {"list-type": "2", "encoding-type": "url", "prefix": start}
        query |= {} if recursive else {"delimiter": "/"}
        entries, tokens = Listing(), {""}

        def attempt() -> bool:
            url = _Query(f"{root}?{urlencode(query, quote_via=quote)}")
            with closing(self.get(url, {}, {})) as reply:
                page, token = _parse_page(reply.read(_LARGEST_PAGE), root)
            if token in tokens:
                raise Setback("the server's listing doesn't advance")
            entries.extend(page)
            if token is not None:
                tokens.add(token)
                query["continuation-token"] = token
            return token is not None

        while Attempts(name).run(attempt):
            pass
        return entries


def _quietly(call: Callable[[], T]) -> T:
    try:
        return call()
    except Exception as error:
        advice = _ADVICE.get(type(error).__name__)
        problem = advice or f"the AWS settings or credentials can't be used: {describe(error)}"
        raise Setback(problem, PermissionError, retry=advice is None) from None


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
        raise Setback("the reply is not an S3 listing. Is the endpoint right?") from None
    for folder in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
        entries.append(Listed(root + decode(folder.text or ""), 0, None))
    more = page.findtext("{*}IsTruncated") == "true"
    return entries, page.findtext("{*}NextContinuationToken", "") if more else None
