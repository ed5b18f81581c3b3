"""Formats with their own ways of reading, from a server."""

import numpy as np
import pytest

import fastload as fl

WEIGHTS = np.arange(1 << 20, dtype="f4").reshape(16, -1)


@pytest.mark.parametrize("part", [np.s_[4:6, :], np.s_[:, 20_000:30_000]])
def test_sub_tensor_fetches_little_more_than_its_own_bytes(server, part):
    fl.save(server.folder / "b/model.safetensors", {"a": WEIGHTS, "w": WEIGHTS})
    found = fl.load(server.url + "/b/model.safetensors", fields="w", rows=part)
    assert np.array_equal(found, WEIGHTS[part])
    assert server.bytes_sent <= found.nbytes + 8192


def test_index_of_a_checkpoint_leads_only_to_the_shards_that_are_needed(server):
    for name in "ab":
        fl.save(server.folder / f"b/{name}.safetensors", {name: WEIGHTS[0]})
    index = '{"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}'
    (server.folder / "b/model.safetensors.index.json").write_text(index)
    found = fl.load(server.url + "/b/model.safetensors.index.json", fields="b")
    assert np.array_equal(found, WEIGHTS[0])
    assert "/b/a.safetensors" not in [each.target for each in server.requests]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_tar_shards_give_the_batches_from_disk_and_scan_only_to_shuffle(server, shuffle):
    for k in range(3):
        labels = np.arange(50) + 50 * k
        columns = {"jpg": [bytes([n]) * (300 + n) for n in labels], "cls": labels}
        fl.save(server.folder / f"b/{k}.tar", columns)

    def epoch(source):
        batches = fl.open(source, fields=["jpg", "cls"]).batches(16, shuffle=shuffle)
        return [(batch["jpg"].tolist(), batch["cls"].tolist()) for batch in batches]

    found = epoch(server.url + "/b/{0..2}.tar")
    assert bool(fl.files.cache_info()["entries"]) == bool(shuffle)
    assert found == epoch(server.folder / "b/*.tar")
