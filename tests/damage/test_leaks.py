"""Loads give back their memory, descriptors, threads and temporary files, also when they fail."""

import gc
import gzip
import sys
import tempfile
import threading
from itertools import cycle, islice, product

import numpy as np
import psutil
import pytest
from handmade import flip, npz, sample, write
from pool_threads import wait_for_threads_to_end
from tfrecords import numbered, tfrecord

import fastload as fl

pytestmark = [pytest.mark.memory, pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")]


def sources(folder):
    """Paths and options, of which about half fail to load."""
    files = [sample(format, 4)[:2] for format in ("npy", "fvecs", "cifar-pickle", "npz")]
    files.append(("a.tfrecord", tfrecord(numbered(range(20)))))
    files.append(("a.npy.gz", gzip.compress(sample("npy").content)))
    # This one is large enough to be unpacked into a temporary file.
    files.append(("a.npz.gz", gzip.compress(npz({"x": bytes(70_000)}))))
    for name, content in files:
        yield write(folder / "whole" / name, content), {}
        yield write(folder / "cut" / name, content[:-5]), {}
    flipped = write(folder / "flipped.tfrecord", flip(files[4][1], 400))
    yield flipped, {"threads": 2}
    yield flipped, {"on_error": "skip", "rows": [3, 1]}
    yield flipped, {"format": fl.Example({"id": fl.Feature("float32")})}
    yield folder / "whole/array.npy", {"bounds": (0, 1)}


@pytest.mark.slow
def test_ten_thousand_loads_leak_nothing(tmp_path, monkeypatch, request):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    jobs, process = cycle(sources(tmp_path)), psutil.Process()
    descriptors = process.num_handles if sys.platform == "win32" else process.num_fds

    def load(count):
        failures = 0
        for number, (path, options) in enumerate(islice(jobs, count)):
            if number % 100 == 0:
                gc.collect()
            try:
                fl.load(path, **options)
            except (fl.FormatError, fl.CheckError):
                failures += 1
        return failures

    def held():
        wait_for_threads_to_end()
        gc.collect()  # A failed stream and its error refer to each other.
        # Python's attribute cache keeps a varying few hundred names alive.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        memory = process.memory_info().rss, sys.getallocatedblocks()
        return np.array([*memory, descriptors(), threading.active_count()])

    # Errors hold their buffers until they are collected, which a large heap makes rare and slow.
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    load(500)
    readings = [held()]
    for _ in range(2):
        assert 2000 < load(5_000) < 3000
        readings.append(held())
    _, blocks, files, threads = readings[-1] - readings[0]
    assert files <= 0 and threads <= 0
    # A leak shows in both halves, while the allocator's arenas grow once.
    assert np.diff(readings, axis=0)[:, 0].min() < 1 << 20
    assert blocks < 300  # Each source is loaded over 500 times.
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("call", "suffix"),
    [*product([fl.load, fl.open], [".tfrecord", ".tfrecord.gz", ".tar"]), (fl.load, ".npy.gz")],
)
@pytest.mark.parametrize("rest", [b"", b"\xff" * 100_000], ids=["cut", "damaged"])
def test_refused_file_is_closed_while_its_error_is_still_held(tmp_path, call, suffix, rest):
    """A handler may want to remove the file and fetch it again, which Windows would refuse."""
    noise = np.random.default_rng(0).integers(0, 256, (3000, 1000), "u1")
    fl.save(path := tmp_path / f"a{suffix}", noise if "npy" in suffix else {"npy": noise})
    path.write_bytes(path.read_bytes()[:2_500_001] + rest)
    process = psutil.Process()
    descriptors = process.num_handles if sys.platform == "win32" else process.num_fds
    gc.collect()
    before = descriptors()
    with pytest.raises(fl.FormatError) as held:
        call(path, threads=1)
    assert descriptors() <= before, held
