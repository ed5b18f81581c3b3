"""`threads` decides how many batches are read at once, and `prefetch` how much memory they take."""

import io
import threading
import time

import numpy as np
import pytest
from pool_threads import pool_threads, wait_for_threads_to_end

import fastload as fl
from fastload._batching import pipeline


def test_plain_shuffled_epoch_has_a_read_under_way_for_each_thread(monkeypatch):
    take, lock, crowded = pipeline.take, threading.Lock(), threading.Event()
    under_way = []
    most = 0

    def slow(*arguments):
        nonlocal most
        with lock:
            under_way.append(None)
            most = max(most, len(under_way))
        if most == 16:
            crowded.set()
        crowded.wait(5)
        under_way.pop()
        return take(*arguments)

    monkeypatch.setattr(pipeline, "take", slow)
    batches = list(fl.open(np.arange(256), threads=16).batches(4, shuffle=True))
    assert (most, sorted(np.concatenate(batches))) == (16, [*range(256)])


def test_large_batches_are_made_no_further_ahead_than_prefetch_says(monkeypatch):
    take, reads = pipeline.take, []
    monkeypatch.setattr(pipeline, "take", lambda *each: reads.append(None) or take(*each))
    monkeypatch.setattr(pipeline, "READ_AT_ONCE", 1 << 20)
    loop = iter(fl.open(np.zeros((12, 2 << 20), "u1"), threads=16).batches(1, prefetch=3))
    next(loop)
    time.sleep(0.1)
    assert len(reads) <= 1 + 3 + 1


def images(count):
    image = pytest.importorskip("PIL.Image")
    noise = np.random.default_rng(0).integers(0, 256, (160, 160, 3), "u1")
    image.fromarray(noise).save(buffer := io.BytesIO(), "JPEG")
    data = buffer.getvalue()
    strings = fl.Strings(data * count, np.arange(count + 1) * len(data))
    return fl.open(strings, convert=fl.Image(160), threads=16)


def test_batches_of_images_share_one_set_of_threads():
    wait_for_threads_to_end()
    seen = set()
    for _ in images(32 * 20).batches(32):
        seen |= pool_threads()
    assert 3 < len(seen) <= 16


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_prefetch_of_0_uses_no_threads(shuffle):
    ds = images(64)
    wait_for_threads_to_end()
    for _ in ds.batches(32, shuffle=shuffle, prefetch=0, transform=lambda batch, rng: batch):
        assert not pool_threads()
