"""Amazon's Signature Version 4, for a GET from S3.

botocore's signer serves every service and kind of request, and takes several times as long.
"""

import hashlib
import hmac
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Protocol
from urllib.parse import urlsplit

from fastload._storage.remote.connections import host_of
from fastload._storage.remote.waiting import Setback

_SCHEME = "AWS4-HMAC-SHA256"
_NO_BODY = hashlib.sha256().hexdigest()
# Services want these signed. Proxies may change the others.
_SIGNED = ("Host", "Content-", "X-Amz-", "X-Goog-")


class AccessKeys(Protocol):
    access_key: str
    secret_key: str
    token: str | None


def signed(url: str, headers: Mapping[str, str], keys: AccessKeys, region: str) -> dict[str, str]:
    """`headers`, whose names are in title case, with a signature. `url` is percent-encoded."""
    if not f"{keys.access_key}{keys.secret_key}{keys.token}".isascii():
        raise Setback("an AWS key or token is not ASCII text", PermissionError, retry=False)
    parts, now = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    sent = {**headers, "Host": host_of(parts), "X-Amz-Date": now, "X-Amz-Content-Sha256": _NO_BODY}
    if keys.token:
        sent["X-Amz-Security-Token"] = keys.token
    covered = sorted((name.lower(), sent[name]) for name in sent if name.startswith(_SIGNED))
    names = ";".join(name for name, _ in covered)
    lines = "".join(f"{name}:{' '.join(value.split())}\n" for name, value in covered)
    query = "&".join(sorted(parts.query.split("&"), key=lambda pair: pair.partition("=")))
    canonical = "\n".join(["GET", parts.path, query, lines, names, _NO_BODY])
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = "\n".join([_SCHEME, now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    signature = hmac.new(_key_for(keys.secret_key, scope), text.encode(), "sha256").hexdigest()
    sent["Authorization"] = (
        f"{_SCHEME} Credential={keys.access_key}/{scope}, SignedHeaders={names}, "
        f"Signature={signature}"
    )
    return sent


@lru_cache(16)
def _key_for(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
