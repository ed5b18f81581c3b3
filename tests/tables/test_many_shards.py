"""Gathers keep a few files open, and open each of many only while they read it."""

import gzip
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from handmade import npy, write
from tfrecords import example, ints, tfrecord

import fastload as fl

ENCODINGS = {
    "npy": lambda ids: npy(np.array(ids, "i8")),
    "tfrecord": lambda ids: tfrecord([example(id=ints(i)) for i in ids]),
    "gzip": lambda ids: gzip.compress(npy(np.array(ids, "i8")), 0),
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="changes or counts open files")


def shards(folder, encoding, sizes):
    ends = np.cumsum(sizes).tolist()
    return [
        write(folder / f"part-{k}", ENCODINGS[encoding](list(range(end - size, end))))
        for k, (size, end) in enumerate(zip(sizes, ends, strict=True))
    ]


def open_ids(paths, encoding, **options):
    return fl.open(paths, fields="id" if encoding == "tfrecord" else None, **options)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("count", [9, 64, 65, 200])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_rows_come_in_the_order_asked_for(tmp_path, encoding, count, mmap):
    rng = np.random.default_rng(count)
    paths = shards(tmp_path, encoding, rng.integers(1, 9, count).tolist())
    with open_ids(paths, encoding, mmap=mmap) as ds:
        for size in (1, 2, 70, 5000):
            rows = rng.integers(len(ds), size=size)
            assert ds[rows].tolist() == rows.tolist()
            assert ds.take(rows, out=np.empty(size, "i8")).tolist() == rows.tolist()
        assert ds[3:-2].tolist() == list(range(len(ds)))[3:-2]


def test_rows_past_32_bits_are_sorted_into_their_shards(tmp_path):
    marks = {}
    for k in range(3):
        with (tmp_path / f"{k}.bin").open("wb") as file:
            for place in (0, 255, 256, 1 << 16, 1 << 24, (1 << 31) - 1):
                marks[(k << 31) + place] = len(marks) + 1
                file.seek(place)
                file.write(bytes([len(marks)]))
    rows = np.random.default_rng(0).permutation(list(marks))
    with fl.open(tmp_path / "*.bin", format=fl.Layout("u1")) as ds:
        assert ds[rows].tolist() == [marks[row] for row in rows]


def shrink(path, other):
    os.truncate(path, 10)


def replace(path, other):
    os.replace(shutil.copy(other, path.with_name("new")), path)


def remove(path, other):
    path.unlink()


def make_a_pipe(path, other):
    path.unlink()
    os.mkfifo(path)


@posix
@pytest.mark.parametrize("change", [shrink, replace, remove, make_a_pipe])
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("count", [3, 70])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_changed_shard_fails_its_own_rows_only(tmp_path, encoding, count, mmap, change):
    paths = shards(tmp_path, encoding, [4] * count)
    with open_ids(paths, encoding, mmap=mmap) as ds:
        assert ds[[9, 5, 0]].tolist() == [9, 5, 0]
        change(paths[1], paths[2])
        for _ in range(2):
            with pytest.raises(fl.FormatError, match="Open it again") as caught:
                ds[[9, 5, 0]]
            assert caught.value.path == str(paths[1])
        assert ds[[9, 0]].tolist() == [9, 0]


@posix
@pytest.mark.parametrize("count", [3, 70])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_new_permissions_are_no_change(tmp_path, encoding, count):
    paths = shards(tmp_path, encoding, [4] * count)
    with open_ids(paths, encoding) as ds:
        for mode in (0o600, 0o640, 0o644):
            assert ds[[9, 5, 0]].tolist() == [9, 5, 0]
            paths[1].chmod(mode)


@posix
def test_many_datasets_share_one_allowance_of_descriptors(tmp_path):
    paths, process = shards(tmp_path, "npy", [1] * 60), psutil.Process()
    before, rows = process.num_fds(), list(range(60))[::-1]
    datasets = [fl.open(paths) for _ in range(6)]
    assert [ds[rows].tolist() for ds in datasets] == [rows] * 6
    assert process.num_fds() - before <= 128
    for ds in datasets:
        ds.close()
    assert process.num_fds() <= before


@posix
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("count", [3, 70])
def test_file_that_is_put_back_gives_its_own_rows(tmp_path, count, mmap):
    paths, aside = shards(tmp_path, "npy", [4] * count), tmp_path / "aside"
    with fl.open(paths, mmap=mmap) as ds:
        paths[1].rename(aside)
        shutil.copy(paths[2], paths[1])
        for rows in ([5, 0], slice(4, 6)):
            with pytest.raises(fl.FormatError):
                ds[rows]
        aside.replace(paths[1])
        for _ in range(2):
            assert ds[[5, 0]].tolist() == [5, 0]
            assert ds[4:6].tolist() == [4, 5]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_shard_is_mapped_until_the_dataset_is_closed(tmp_path):
    def mapped():
        return Path("/proc/self/maps").read_text().count(f"{tmp_path}/part-")

    with fl.open(shards(tmp_path, "npy", [2] * 300), mmap=True) as ds:
        assert ds[np.arange(600)].tolist() == list(range(600))
        assert mapped() == 300
    assert mapped() == 0
