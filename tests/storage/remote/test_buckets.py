"""Listings, credentials and regions on S3, and the same interface through fsspec."""

import json
import os
import sys

import pytest

import fastload as fl
from fastload._storage.remote import store_for
from fastload._values.errors import ChangedError

pytest.importorskip("botocore")

KEYS = [
    "a.npy",
    "b.npy",
    ".c.npy",
    "d/e.npy",
    "d/f g+%é&.txt",
    "d/h/i.npy",
    "d/.j/k.npy",
    "d2/e.npy",
]
KEYED = {"key": "hush", "secret": "hush", "token": "hush"}


@pytest.fixture(params=["s3", "file"])
def root(request, server):
    for key in KEYS:
        (path := server.folder / "b" / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(key.encode())
    server.page = 2
    if request.param == "s3":
        return "s3://b/"
    pytest.importorskip("fsspec")
    return f"file://{server.folder.as_posix()}/b/"


def test_listing_gives_folders_and_objects_that_can_be_read(root):
    store = store_for(root)
    names = sorted(entry.url.removeprefix(root) for entry in store.list(root + "d/", False))
    assert names == ["d/.j/", "d/e.npy", "d/f g+%é&.txt", "d/h/"]
    entries = store.list(root, True)
    assert len(entries) == len(KEYS)
    for entry in entries:
        buffer = bytearray(entry.size - 1)
        store.object(*entry).readinto(memoryview(buffer), 1)
        assert buffer == entry.url.removeprefix(root).encode()[1:]


def test_replaced_and_missing_objects_are_errors(server, root, fails):
    store = store_for(root)
    assert store is store_for(root)
    a = store.object(root + "a.npy")
    assert (a.head(100), a.size, b"".join(a.chunks())) == (b"a.npy", 5, b"a.npy")
    os.utime(server.folder / "b/a.npy", (1, 1))
    fails(ChangedError, "replaced", a.readinto, memoryview(bytearray(2)), 0)
    fails(FileNotFoundError, "b/no", store.object(root + "no").head, 1)


def test_fsspec_errors_are_not_quoted(server, monkeypatch, fails):
    local = pytest.importorskip("fsspec.implementations.local")

    def info(*args):
        raise ConnectionError("hush")

    monkeypatch.setattr(local.LocalFileSystem, "info", info)
    x = store_for("file://").object(f"file://{server.folder}/x?sig=hush")
    fails(OSError, "ConnectionError .tried", x.head, 1)


def test_listing_survives_faults_and_refuses_nonsense(server, data, fails):
    store = store_for("s3://b")
    server.faults = [503, "short", "reset"]
    assert [entry[:2] for entry in store.list("s3://b/", True)] == [("s3://b/x", len(data))]
    fails(FileNotFoundError, "s3://no/", store.list, "s3://no/", True)
    server.always = 200, {}, b"<html>hush</html>"
    fails(OSError, "not an S3 listing", store.list, "s3://b/", True)
    endless = b"<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"
    server.always = 200, {}, b"<ListBucketResult>%b</ListBucketResult>" % endless
    fails(OSError, "doesn't advance", store.list, "s3://b/", True)


def test_bucket_in_another_region_is_found_once(server, data):
    def guard(request):
        if "/eu-west-3/s3/" not in request.headers["authorization"]:
            return 301, {"x-amz-bucket-region": "eu-west-3"}, b""

    server.always = guard
    for _ in range(2):
        assert store_for("s3://b").object("s3://b/x").head(3) == data[:3]
    assert len(server.requests) == 3


@pytest.fixture
def keyless(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def test_expired_token_is_read_again_from_its_file(server, data, keyless, monkeypatch):
    file = server.folder / "credentials"
    text = "[p]\naws_access_key_id=k\naws_secret_access_key=s\naws_session_token="
    file.write_text(text + "old")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    x = store_for("s3://b", {"profile": "p"}).object("s3://b/x")
    x.head(1)
    file.write_text(text + "new")
    server.always = lambda r: "expired token" if "old" in r.headers.values() else None
    assert x.head(3) == data[:3]
    assert [r.headers["x-amz-security-token"] for r in server.requests] == ["old", "old", "new"]


def test_token_is_renewed_before_it_expires(server, data, keyless, monkeypatch):
    from datetime import UTC, datetime, timedelta

    answer = server.folder / "answer"
    program = f'"{sys.executable}" -S -c "import sys; print(open(sys.argv[1]).read())" "{answer}"'
    (server.folder / "config").write_text(f"[default]\ncredential_process={program}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(server.folder / "config"))
    x = store_for("s3://b").object("s3://b/x")
    for token, minutes in ("old", 2), ("new", 600), ("unused", 600):
        expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"AccessKeyId": "k", "SecretAccessKey": "s", "SessionToken": token}
        answer.write_text(json.dumps({"Version": 1, "Expiration": expiry, **keys}))
        x.head(1)
    assert [r.headers["x-amz-security-token"] for r in server.requests] == ["old", "new", "new"]


def test_token_that_cannot_be_renewed_is_a_refusal(server, data, fails):
    server.always = "expired token"
    fails(PermissionError, "ExpiredToken", store_for("s3://b", KEYED).object("s3://b/x").head, 1)
    assert len(server.requests) == 1


def test_without_credentials_only_anon_works(server, data, keyless, fails):
    fails(PermissionError, "anon", store_for("s3://b").object("s3://b/x").head, 1)
    assert store_for("s3://b", {"anon": True}).object("s3://b/x").head(3) == data[:3]
    assert ["authorization" in request.headers for request in server.requests] == [False]


def test_bad_options_are_refused_without_quoting_them(server, fails):
    fails(ValueError, "both", store_for, "s3://b", {"secret": "hush"})
    fails(ValueError, "not 'password'", store_for, "s3://b", {"password": "hush"})
    fails(TypeError, "anon", store_for, "s3://b", {"anon": "hush"})
    fails(ValueError, "endpoint_url", store_for, "s3://b", {"endpoint_url": "hush"})
    fails(ValueError, "bucket", store_for("s3://b").object, "s3://me:hush@b/x")
    fails(PermissionError, "profile", store_for("s3://b", {"profile": "no"}).list, "s3://b/", True)


def test_braces_need_no_listing(server):
    (server.folder / "b").mkdir(exist_ok=True)
    for k in range(2):
        fl.save(server.folder / f"b/{k}.npy", [k])
    assert fl.load("s3://b/{0..1}.npy").tolist() == [0, 1]
    assert [each.target for each in server.requests if "list-type" in each.target] == []
