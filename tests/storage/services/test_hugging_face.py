"""`hf://` through huggingface_hub, with a Hub that redirects each download to a file server."""

import hashlib
import json
import pickle
import time
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from faulty_server import FaultyServer

import fastload as fl

REPOSITORY, BUCKET = "hf://datasets/o/d/", "hf://buckets/o/d/"
both = pytest.mark.parametrize("root", [REPOSITORY, BUCKET])


def digest(path, kind):
    return hashlib.sha256(f"{kind}{path}{path.stat().st_mtime_ns}".encode()).hexdigest()


class Hub:
    def __init__(self, files, front):
        self.files, self.front, self.folder = files, front, files.folder / "b"
        self.options = {"endpoint": front.url, "token": "hush"}
        self.names_hash, self.times = True, {}
        front.always = self.answer

    def open(self, url):
        return fl.open(url, storage_options=self.options)

    def api_calls(self):
        return sum(request.target.startswith("/api/") for request in self.front.requests)

    def answer(self, request):
        path = unquote(urlsplit(request.target).path)
        if "/o/d" not in path:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if "/resolve/" in path:
            name = path.partition("/resolve/")[2].removeprefix("main/")
            if not (self.folder / name).is_file():
                return 404, {"X-Error-Code": "EntryNotFound"}, b""
            headers = {"Location": f"{self.files.url}/b/{name}?Signature=hush"}
            if self.names_hash:
                kind = "xet" if "buckets" in path else "sha256"
                headers["X-Linked-Etag"] = f'"{digest(self.folder / name, kind)}"'
            return 302, headers, b""
        if "/tree" not in path:
            about = {"id": "o/d", "private": False, "createdAt": "2026-01-01T00:00:00.000Z"}
            return 200, {}, json.dumps(about | {"size": 0, "totalFiles": 0}).encode()
        folder = self.folder / path.partition("/tree")[2].removeprefix("/main").strip("/")
        if not folder.is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        deep = "recursive=true" in request.target.lower()
        found = folder.rglob("*") if deep else folder.iterdir()
        return 200, {}, json.dumps([*map(self.entry, sorted(found))]).encode()

    def entry(self, path):
        entry = {"path": path.relative_to(self.folder).as_posix(), "oid": digest(path, "git")}
        if path.is_dir():
            return entry | {"type": "directory"}
        size = path.stat().st_size
        lfs = {"oid": digest(path, "sha256"), "size": size, "pointerSize": 130}
        hashes = {"lfs": lfs, "xetHash": digest(path, "xet")}
        return entry | {"type": "file", "size": size} | hashes | self.times


@pytest.fixture
def hub(server, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    with FaultyServer(server.folder) as front:
        # The module has already read HF_ENDPOINT, and made these two of it.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, front.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", front.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield Hub(server, front)


@both
def test_few_rows_cost_little_more_than_their_bytes(hub, rows, root):
    assert np.array_equal(hub.open(root + "x.npy")[50::100], rows[50::100])
    assert hub.files.bytes_sent < 1.1 * rows[50::100].nbytes
    assert hub.api_calls() == 2
    assert {request.headers["authorization"] for request in hub.front.requests} == {"Bearer hush"}
    assert not any("authorization" in request.headers for request in hub.files.requests)


@both
@pytest.mark.parametrize("pattern", ["train/", "train/*.npy", "train/{000..039}.npy", "**/*.npy"])
def test_many_shards_cost_one_listing(hub, root, pattern):
    (hub.folder / "train").mkdir()
    for k in range(40):
        np.save(hub.folder / f"train/{k:03}.npy", [k])
    assert hub.open(root + pattern)[:].tolist() == list(range(40))
    assert hub.api_calls() <= 4


@both
@pytest.mark.parametrize("names_hash", [True, False])
def test_replaced_file_is_an_error_until_it_is_opened_again(hub, rows, replace, root, names_hash):
    hub.names_hash = names_hash
    ds = hub.open(root + "x.npy")
    pickled = pickle.dumps(ds)
    assert np.array_equal(pickle.loads(pickled)[3000], rows[3000])
    replace(-rows)
    hub.files.faults = [403]  # The signed URL expires.
    with pytest.raises(fl.FormatError, match="replaced"):
        ds[4000]
    with pytest.raises(fl.FormatError, match="replaced"):
        pickle.loads(pickled)[4000]
    assert np.array_equal(hub.open(root + "x.npy")[4000], -rows[4000])


def test_file_replaced_behind_a_remembered_redirect_is_an_error(hub, rows, replace):
    ds = hub.open(REPOSITORY + "x.npy")
    replace(-rows)
    with pytest.raises(fl.FormatError, match="replaced"):
        ds[4000]


def test_pickle_that_has_a_time_for_a_version_still_loads(hub, rows):
    hub.times = {"mtime": "2026-01-01T00:00:00.000Z"}
    pickled = pickle.dumps(hub.open(BUCKET + "x.npy"), protocol=0)
    version = digest(hub.folder / "x.npy", "xet").encode()
    assert version in pickled
    old = pickled.replace(version, b"2026-01-01 00:00:00+00:00")
    assert np.array_equal(pickle.loads(old)[4000], rows[4000])


@pytest.mark.parametrize("where", ["/api/", "/resolve/"])
def test_refusal_is_a_permission_error(hub, rows, where):
    hub.front.always = lambda request: 403 if where in request.target else hub.answer(request)
    with pytest.raises(PermissionError, match="403") as caught:
        hub.open(REPOSITORY + "x.npy")
    assert "hush" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("url", [REPOSITORY + "no.npy", REPOSITORY + "no/", "hf://datasets/o/no/x"])
def test_missing_file_is_not_found(hub, url):
    with pytest.raises(FileNotFoundError):
        hub.open(url)


def test_rate_limit_of_the_api_is_waited_out(hub, rows, monkeypatch):
    clock, slept = time.monotonic, []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(slept))
    limited = 429, {"RateLimit": '"api";r=0;t=240'}, b""
    hub.front.always = lambda request: limited if sum(slept) < 230 else hub.answer(request)
    assert np.array_equal(hub.open(REPOSITORY + "x.npy")[0], rows[0])
    assert hub.api_calls() == 3
