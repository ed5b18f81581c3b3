"""The cache of indexes and unpacked files: it saves time and never changes a result."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pytest
from tfrecords import as_lists, example, flipped, ints, numbered, numbered_columns, tfrecord, write

import fastload as fl

EXPECTED = numbered_columns(range(500))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return write(tmp_path / "data" / "a.tfrecord", numbered(range(500)))


def read(path, **options):
    with fl.open(path, **options) as ds:
        return as_lists(ds[:])


def entries(folder):
    """Each entry in `folder`, with what would show that it was rewritten."""
    stats = {file: file.stat() for file in folder.glob("*") if file.is_file()}
    return {file: stat.st_ino for file, stat in stats.items() if stat.st_size}


def size_of(folder):
    return sum(file.stat().st_size for file in entries(folder))


def test_index_is_built_once_and_never_beside_the_data(path, cache):
    assert read(path) == EXPECTED
    built = entries(cache)
    assert built
    with open(next(iter(built)), "rb"):  # This keeps its inode number from being used again.
        assert read(path) == EXPECTED
    assert entries(cache) == built
    assert list(path.parent.iterdir()) == [path]


def test_cache_dir_overrides_the_environment(path, cache, tmp_path):
    assert read(path, cache_dir=tmp_path / "new" / "folder") == EXPECTED
    assert entries(tmp_path / "new" / "folder")
    assert not entries(cache)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is a Linux convention")
def test_default_is_the_users_cache_directory(path, tmp_path, monkeypatch):
    monkeypatch.delenv("FASTLOAD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    assert read(path) == EXPECTED
    assert entries(tmp_path / "user" / "fastload")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: flipped(data, len(data) // 2),
    ],
    ids=["empty", "half-written", "zeroed", "flipped"],
)
def test_damaged_entry_is_rebuilt(path, cache, damage, pack):
    path.write_bytes(pack(path.read_bytes()))
    read(path)
    for file in entries(cache):
        file.write_bytes(damage(file.read_bytes()))
    assert read(path) == EXPECTED


def test_appended_records_are_seen(path):
    read(path)
    with path.open("ab") as file:
        file.write(tfrecord(numbered([500])))
    assert read(path) == numbered_columns(range(501))


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gz"])
def test_rewrite_that_keeps_size_and_mtime_is_seen(path, pack):
    short, long = example(a=ints(1)), example(a=ints(1, 2, 3))
    path.write_bytes(pack(tfrecord([short, long])))
    before = path.stat()
    assert read(path) == {"a": [[1], [1, 2, 3]]}
    path.write_bytes(pack(tfrecord([example(b=ints(4, 5))] * 2)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert read(path) == {"b": [[4, 5], [4, 5]]}


def test_one_file_has_an_index_for_each_layout(path):
    path.write_bytes(bytes([1, 0, 1, 0, 1, 0]))
    assert read(path, format=fl.Layout([("n", "u1"), ("x", "u1", ("n",))]))["x"] == [[0]] * 3
    assert read(path, format=fl.Layout([("n", "<u2"), ("x", "<u4", ("n",))]))["x"] == [[65_537]]


def test_cached_schema_does_not_depend_on_the_first_callers_fields(path):
    assert read(path, fields=["id"]) == {"id": EXPECTED["id"]}
    assert read(path) == EXPECTED


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_unwritable_directory_only_costs_time(path, pack):
    path.write_bytes(pack(path.read_bytes()))
    assert read(path, cache_dir=path / "not-even-root-can-write-below-a-file") == EXPECTED


def test_compressed_file_streams_in_order_and_is_unpacked_once_to_shuffle(path, cache):
    data = tfrecord([example(x=ints(*range(1000)))]) * 500
    path.write_bytes(gzip.compress(data, 1))
    with fl.open(path, fields="x") as ds:
        assert sum(map(len, ds.batches(64))) == 500
        assert size_of(cache) < len(data) / 10
        assert sum(map(len, ds.batches(64, shuffle=True))) == 500
    unpacked = entries(cache)
    assert len(data) <= size_of(cache) < 2 * len(data)
    with fl.open(path, fields="x") as ds:
        assert ds[499].tolist() == list(range(1000))
    assert entries(cache) == unpacked


RANK = """
import sys, fastload
print("ready", flush=True)
sys.stdin.read()
with fastload.open(sys.argv[1], fields="id") as ds:
    print(len(ds), *ds[[-1, 0, 777]])
"""


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_ranks_that_build_the_cache_at_once_all_read_the_right_rows(path, cache, pack):
    data = path.read_bytes() * 200
    path.write_bytes(pack(data))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, path], **pipes) for _ in range(4)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 4
    for rank in ranks:
        rank.stdin.close()
    for rank in ranks:
        with rank:
            assert np.int64(rank.stdout.read().split()).tolist() == [100_000, 499, 0, 277]
    assert size_of(cache) < 2 * len(data)
