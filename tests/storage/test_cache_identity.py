"""Which state of which files an index belongs to, when there is one file and when many."""

import gzip
import os
import sys
import time

import pytest
from tfrecords import example, flipped, ints, tfrecord

import fastload as fl

FILES = 20
posix = pytest.mark.skipif(sys.platform == "win32", reason="Wine keeps no ctime")


def records(*values):
    return tfrecord([example(x=ints(*each)) for each in values])


def rewrite(path, content):
    """In place, with the same size and the same mtime."""
    before = path.stat()
    assert len(content) == before.st_size
    time.sleep(0.02)  # The system's file times are coarse.
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@posix
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gz"])
def test_small_rewrite_that_keeps_the_size_and_the_mtime_gets_a_new_index(tmp_path, pack):
    before, after = [[7] * 100] * 80, [[7] * 100] * 2000
    path = tmp_path / "a.tfrecord"
    path.write_bytes(pack(records(*before, [1], [2, 3, 4], *after)))
    assert fl.open(path)[[81, 80]]["x"].tolist() == [[2, 3, 4], [1]]
    rewrite(path, pack(records(*before, [5, 6, 8], [9], *after)))
    assert fl.open(path)[[81, 80]]["x"].tolist() == [[9], [5, 6, 8]]


@posix
@pytest.mark.parametrize("mmap", [None, False])
def test_such_a_rewrite_under_a_running_job_is_an_error_and_a_chmod_is_not(tmp_path, mmap):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(records(*[[7] * 100] * 80, [1]))
    ds = fl.open(path, mmap=mmap)
    path.chmod(0o600)
    assert ds[80]["x"].tolist() == [1]
    rewrite(path, records(*[[7] * 100] * 80, [2]))
    with pytest.raises(fl.FormatError, match="was rewritten"):
        ds[80]


@pytest.fixture
def shards(tmp_path, monkeypatch):
    monkeypatch.setattr("fastload._tables.scan.SETTLING_TIME", -(10**9))
    monkeypatch.setattr("fastload._tables.scan.GROUP", 16)
    paths = [tmp_path / f"{k:02}.tfrecord" for k in range(FILES)]
    for k, path in enumerate(paths):
        path.write_bytes(records([k], [k, k, k]))
    return paths


def values(paths, **options):
    with fl.open(paths, **options) as ds:
        return ds[::-1]["x"].tolist()[::-1]


EXPECTED = [[k] * n for k in range(FILES) for n in (1, 3)]


def test_many_files_are_reopened_without_looking_into_each(shards, monkeypatch):
    from fastload._storage.local import File

    assert values(shards) == EXPECTED
    looked, identity = [], File.identity
    monkeypatch.setattr(File, "identity", lambda file: looked.append(file.path) or identity(file))
    assert values(shards) == EXPECTED
    assert sorted(looked) == [str(path) for path in shards[16:]]
    assert [row for batch in fl.open(shards).batches(7) for row in batch["x"].tolist()] == EXPECTED
    assert values(shards[::-1])[-2:] == EXPECTED[:2]


@posix
def test_rewrite_of_one_of_many_files_is_seen(shards):
    assert values(shards) == values(shards) == EXPECTED
    rewrite(shards[5], records([1, 2, 3], [4]))
    assert values(shards) == [*EXPECTED[:10], [1, 2, 3], [4], *EXPECTED[12:]]


def test_compressed_file_among_many_is_unpacked_each_time(shards):
    shards[5].write_bytes(gzip.compress(shards[5].read_bytes()))
    assert values(shards) == values(shards) == EXPECTED


def test_damaged_file_among_many_is_reported_each_time(shards):
    shards[5].write_bytes(flipped(shards[5].read_bytes(), 14))
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"05\.tfrecord"):
            assert values(shards, on_error="skip") == EXPECTED[:10] + EXPECTED[11:]
