"""Arrow over HTTP."""

import numpy as np
import pytest

import fastload as fl

pa = pytest.importorskip("pyarrow")
from arrow_tables import as_lists, ipc  # noqa: E402

COUNT = 2000


def serve(server, kind, codec=None):
    noise = np.random.default_rng(0).bytes
    table = pa.table({"blob": [noise(3000) for _ in range(COUNT)], "id": range(COUNT)})
    (server.folder / "b/a.arrow").write_bytes(ipc(table, kind, 250, compression=codec))
    return f"{server.url}/b/a.arrow", table["blob"].to_pylist()


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("kind", ["stream", "file"])
def test_a_narrow_column_fetches_little_more_than_itself(server, tmp_path, kind, shuffle):
    url, _ = serve(server, kind)
    ds = fl.open(url, fields="id", cache_dir=tmp_path / "cache")
    assert sorted(np.concatenate(list(ds.batches(64, shuffle=shuffle)))) == [*range(COUNT)]
    assert server.bytes_sent < 200_000
    assert len(server.requests) < 60


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_an_epoch_fetches_the_file_about_once(server, tmp_path, codec, shuffle):
    url, blobs = serve(server, "stream", codec)
    seen = []
    for batch in fl.open(url, cache_dir=tmp_path / "cache").batches(64, shuffle=shuffle):
        assert batch["blob"].tolist() == [blobs[k] for k in batch["id"]]
        seen += batch["id"].tolist()
    assert sorted(seen) == [*range(COUNT)]
    assert server.bytes_sent < 1.3 * 3000 * COUNT
    assert len(server.requests) < 150


def test_many_small_columns_are_fetched_together(server):
    columns = {f"c{k}": list(range(k, COUNT + k)) for k in range(30)}
    columns["name"] = [*map(str, range(COUNT))]
    (server.folder / "b/a.arrow").write_bytes(ipc(pa.table(columns), rows=200))
    url = f"{server.url}/b/a.arrow"
    assert as_lists(fl.load(url)) == columns
    batches = fl.open(url).batches(64)
    assert [name for batch in batches for name in batch["name"]] == columns["name"]
    assert len(server.requests) < 40
