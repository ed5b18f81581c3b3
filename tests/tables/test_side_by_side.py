"""Compressed shards are inflated side by side, as far as `threads` allows."""

import gzip
import io
import threading
import time

import numpy as np
import pytest

import fastload as fl
from fastload._storage import compression

ROWS = np.random.default_rng(0).integers(0, 256, (12, 300, 1000), "u1")


@pytest.fixture
def shards(tmp_path):
    for k, rows in enumerate(ROWS):
        np.save(file := io.BytesIO(), rows)
        (tmp_path / f"{k}.npy.gz").write_bytes(gzip.compress(file.getvalue(), 1))
    return tmp_path


def most_at_once(monkeypatch, goal):
    """Counts the streams that are being inflated. Each waits a while for there to be `goal`."""
    readinto, busy, peak = compression._Inflater.readinto, set(), [0]
    deadline = time.monotonic() + 10

    def counted(self, buffer):
        busy.add(threading.get_ident())
        try:
            for _ in range(20):
                peak[0] = max(peak[0], len(busy))
                if peak[0] < goal and time.monotonic() < deadline:
                    time.sleep(0.01)
            return readinto(self, buffer)
        finally:
            busy.discard(threading.get_ident())

    monkeypatch.setattr(compression._Inflater, "readinto", counted)
    return peak


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("threads", [1, 4, 8])
def test_epoch_inflates_as_many_shards_at_once_as_it_has_threads(
    shards, monkeypatch, threads, shuffle
):
    ds = fl.open(shards, threads=threads)
    peak = most_at_once(monkeypatch, threads)
    expected = fl.open(ROWS.reshape(-1, 1000)).batches(100, shuffle=shuffle)
    for found, rows in zip(ds.batches(100, shuffle=shuffle), expected, strict=True):
        assert np.array_equal(found, rows)
    assert threads <= peak[0] <= threads + 1


def test_shard_that_is_cut_fails_only_when_its_turn_comes(shards):
    path = shards / "5.npy.gz"
    path.write_bytes(path.read_bytes()[:-50_000])
    delivered = 0
    with pytest.raises(fl.FormatError, match=r"5\.npy\.gz.*truncated"):
        for batch in fl.open(shards, threads=4).batches(100):
            delivered += len(batch)
    assert 5 * 300 <= delivered < 6 * 300


def test_epoch_over_a_view_passes_over_whole_shards(shards):
    rows = [3, 4, 1500, 1501, 1900, 3599]
    batches = fl.open(shards, threads=4).select(rows).batches(2)
    assert np.array_equal(np.concatenate(list(batches)), ROWS.reshape(-1, 1000)[rows])
