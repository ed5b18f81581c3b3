"""`gs://` through gcsfs, with a mock of Google's JSON API."""

import json
import pickle
import re
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest

import fastload as fl


class Google:
    def __init__(self, server):
        self.server, self.folder = server, server.folder / "b"
        server.always = self.answer

    def open(self, url):
        return fl.open(url, storage_options={"endpoint_url": self.server.url, "token": "anon"})

    def api_calls(self):
        return sum("alt=media" not in request.target for request in self.server.requests)

    def item(self, path):
        name, stat = path.relative_to(self.folder).as_posix(), path.stat()
        generation = str(stat.st_mtime_ns)
        return {"bucket": "b", "name": name, "size": str(stat.st_size), "generation": generation}

    def answer(self, request):
        url = urlsplit(request.target)
        query = dict(parse_qsl(url.query))
        if url.path.endswith("/o"):
            return 200, {}, json.dumps(self.listing(query)).encode()
        path = self.folder / unquote(url.path.partition("/o/")[2])
        if not path.is_file():
            return 404
        if query.get("generation") not in (None, self.item(path)["generation"]):
            return 404
        if "alt" not in query:
            return 200, {}, json.dumps(self.item(path)).encode()
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        with path.open("rb") as file:
            file.seek(first)
            return 206, {}, file.read(last + 1 - first)

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for item in (self.item(path) for path in self.folder.rglob("*") if path.is_file()):
            if item["name"].startswith(prefix):
                slash = item["name"].find("/", len(prefix))
                if "delimiter" in query and slash >= 0:
                    folders.add(item["name"][: slash + 1])
                else:
                    items.append(item)
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


@pytest.fixture
def google(server):
    gcsfs = pytest.importorskip("gcsfs")
    # The other class would ask Google, over gRPC, what kind of bucket this is.
    assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
    return Google(server)


def test_few_rows_cost_their_bytes_and_no_api_calls(google, rows):
    ds = google.open("gs://b/x.npy")
    calls = google.api_calls()
    assert np.array_equal(ds[50::100], rows[50::100])
    assert google.server.bytes_sent < 1.1 * rows[50::100].nbytes
    assert google.api_calls() == calls


@pytest.mark.parametrize("pattern", ["train/", "train/*.npy", "**/*.npy"])
def test_many_shards_cost_one_listing(google, pattern):
    (google.folder / "train").mkdir()
    for k in range(40):
        np.save(google.folder / f"train/{k:03}.npy", [k])
    assert google.open("gs://b/" + pattern)[:].tolist() == list(range(40))
    assert google.api_calls() <= 3


def test_replaced_object_is_an_error_until_it_is_opened_again(google, rows, replace):
    ds = google.open("gs://b/*.npy")
    pickled = pickle.dumps(ds)
    assert np.array_equal(pickle.loads(pickled)[3000], rows[3000])
    replace(-rows)
    with pytest.raises(fl.FormatError, match="replaced"):
        ds[4000]
    with pytest.raises(fl.FormatError, match="replaced"):
        pickle.loads(pickled)[4000]
    assert np.array_equal(google.open("gs://b/x.npy")[4000], -rows[4000])


@pytest.mark.parametrize("status", [401, 403])
def test_refusal_is_a_permission_error(google, status):
    google.server.always = status
    with pytest.raises(PermissionError, match=str(status)):
        google.open("gs://b/x.npy")


def test_rate_limit_is_waited_out(google, rows):
    ds = google.open("gs://b/x.npy")
    google.server.faults = [429]
    assert np.array_equal(ds[4000], rows[4000])
