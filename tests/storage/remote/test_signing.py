"""Each request that a bucket receives has the signature that botocore would give it."""

import re
from contextlib import suppress

import pytest

from fastload._storage.remote import store_for

auth = pytest.importorskip("botocore.auth")
KEYS = ["x", "a b+c", "100%25", "é/中", "q?x#y", "~!$&'()*,;=:@", "a//b/../c/."]
HEADERS = {"x-amz-c": " two  spaces ", "X-Amz-A": "1", "x-amz-a-b": "", "X-Amzn-Trace-Id": "1"}


def assert_signed(server, request, token, region):
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    headers = request.headers
    needed = {name: text for name, text in headers.items() if name.startswith("x-amz-")}
    assert needed.get("x-amz-security-token") == token
    theirs = AWSRequest("GET", server.url + request.target, needed)
    theirs.context["timestamp"] = now = headers["x-amz-date"]
    signer = auth.S3SigV4Auth(Credentials("key", "se/cret", token), "s3", region)
    signature = signer.signature(
        signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs
    )
    assert re.fullmatch(r"\d{8}T\d{6}Z", now)
    assert headers["authorization"] == (
        f"AWS4-HMAC-SHA256 Credential=key/{now[:8]}/{region}/s3/aws4_request, "
        f"SignedHeaders={';'.join(sorted(['host', *needed]))}, Signature={signature}"
    )


@pytest.mark.parametrize(
    ("token", "region", "headers"), [(None, "us-east-1", {}), ("to+ken/=", "eu-west-3", HEADERS)]
)
def test_reads_and_listings_are_signed_as_botocore_signs_them(server, data, token, region, headers):
    options = {"key": "key", "secret": "se/cret", "token": token, "region": region}
    store, server.page = store_for("s3://b", options | {"headers": headers}), 1
    (server.folder / "b/y").touch()
    assert len(store.list("s3://b/", True)) == 2
    server.always = 404
    for key in KEYS:
        with suppress(FileNotFoundError):
            store.object(f"s3://b/{key}").head(1)
        with suppress(FileNotFoundError):
            store.list(f"s3://b/{key}", False)
    assert len(server.requests) == 2 + 2 * len(KEYS)
    for request in server.requests:
        assert_signed(server, request, token, region)


@pytest.mark.parametrize("name", ["key", "secret", "token"])
@pytest.mark.parametrize("value", ["hush\udcff", "hush\u4e2d"])
def test_key_that_is_not_ascii_is_refused_without_being_quoted(server, data, name, value, fails):
    store = store_for("s3://b", {"key": "k", "secret": "s", name: value})
    fails(PermissionError, "not ASCII", store.object("s3://b/x").head, 1)
    assert server.requests == []


@pytest.mark.parametrize("endpoint", ["htp://127.0.0.1:1", "http://127.0.0.1:99999"])
def test_endpoint_from_the_environment_must_be_a_web_address(server, endpoint, monkeypatch, fails):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    fails(OSError, "endpoint must be an http", store_for("s3://b").object("s3://b/x").head, 1)
