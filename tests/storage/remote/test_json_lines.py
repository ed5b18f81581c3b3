"""JSON Lines from a server."""

import gzip

import pytest

import fastload as fl


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_records_are_loaded_and_shuffled_and_a_bad_one_is_located(server, compress):
    lines = b"".join(b'{"id": %d, "text": "t%d"}\n' % (k, k) for k in range(500))
    (server.folder / "b/good.jsonl").write_bytes(compress(lines))
    (server.folder / "b/bad.jsonl").write_bytes(compress(lines + b"{oops}"))
    assert fl.load(server.url + "/b/good.jsonl", fields="id").tolist() == [*range(500)]
    with fl.open(server.url + "/b/good.jsonl", fields="text") as ds:
        texts = [text for batch in ds.batches(64, shuffle=True) for text in batch]
    assert sorted(texts) == sorted(f"t{k}" for k in range(500)) != texts
    with pytest.raises(fl.FormatError, match="line 501"):
        fl.load(server.url + "/b/bad.jsonl")
