"""A real S3 server checks the signatures. Run these through seaweed.sh."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from faulty_server import isolate_aws

from fastload._io.remote import store_for
from fastload._values.errors import ChangedError

ENDPOINT = os.environ.get("FASTLOAD_TEST_S3")
pytestmark = pytest.mark.skipif(not ENDPOINT, reason="needs tests/remote/seaweed.sh")


@pytest.fixture
def s3(monkeypatch):
    from botocore.config import Config
    from botocore.session import Session

    isolate_aws(monkeypatch, ENDPOINT)
    config = Config(signature_version="s3v4")
    return Session().create_client("s3", "us-east-1", endpoint_url=ENDPOINT, config=config)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    yield name
    # Each bucket holds some of the server's few volumes.
    s3.delete_bucket(Bucket=name)


def test_awkward_keys_are_signed_listed_and_read(s3, bucket):
    keys = ["a b+c", "100%25", "é/中", "q?x#y", "~!$&'()*,;=:@", "d d/e+e/f"]
    for key in keys:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    s3.put_object(Bucket=bucket, Key="marker/")
    root = f"s3://{bucket}/"
    store = store_for(root, {"headers": {"X-Mine": "signed too"}})
    found = {entry.url: store.object(*entry).head(100) for entry in store.list(root, True)}
    assert found == {root + key: key.encode() for key in keys}
    assert [entry.url for entry in store.glob(root + "d */e+*/?")] == [root + keys[-1]]


def test_listing_of_more_than_1000_keys_is_complete(s3, bucket):
    keys = [f"shards/{i:04}" for i in range(1050)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: s3.put_object(Bucket=bucket, Key=key), keys))
    for pattern in "shards/*", "**":
        found = store_for("s3://").glob(f"s3://{bucket}/{pattern}")
        assert sorted(entry.url for entry in found) == [f"s3://{bucket}/{key}" for key in keys]


def test_ranges_versions_and_refusals(s3, bucket, fails):
    data, url, store = os.urandom(1_000_000), f"s3://{bucket}/x", store_for("s3://")
    s3.put_object(Bucket=bucket, Key="x", Body=data)
    signed = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "x"})
    buffer = memoryview(bytearray(600_000))
    objects = store.object(url), store_for(signed).object(signed)
    for x in objects:
        x.readinto(buffer, 123)
        assert (buffer, x.size, b"".join(x.chunks())) == (data[123:600_123], len(data), data)
    assert objects[1].name == f"{ENDPOINT}/{bucket}/x"
    s3.put_object(Bucket=bucket, Key="x", Body=b"")
    for x in objects:
        fails(ChangedError, "replaced", x.readinto, buffer, 0)
    empty = store.object(url)
    assert (empty.head(10), empty.size) == (b"", 0)
    fails(FileNotFoundError, "NoSuchKey", store.object(url + "y").head, 1)
    wrong = store_for(url, {"key": "test", "secret": "hush"})
    fails(PermissionError, "SignatureDoesNotMatch", wrong.object(url).head, 1)
    fails(PermissionError, "403", store_for(url, {"anon": True}).list, url, True)
