"""A file that shrinks or is replaced while open is an error, never a crash or a wrong row."""

import os
import pickle
import sys

import numpy as np
import pytest
from tfrecords import example, ints, write

import fastload as fl


def write_npy(path, ids):
    with path.open("wb") as file:
        np.save(file, np.array(ids))


def write_tfrecord(path, ids):
    write(path, [example(id=ints(i)) for i in ids])


def shrink(path, write_ids):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path, write_ids):
    later = path.stat().st_mtime + 10  # A coarse clock may not have ticked since the first write.
    write_ids(path, range(100)[::-1])
    os.utime(path, (later, later))


def replace(path, write_ids):
    write_ids(path.with_name("new"), range(100)[::-1])
    path.with_name("new").replace(path)


posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows can't replace an open file")
pytestmark = [
    pytest.mark.parametrize("write_ids", [write_npy, write_tfrecord]),
    pytest.mark.parametrize("change", [shrink, overwrite, pytest.param(replace, marks=posix)]),
]


@pytest.fixture
def path(tmp_path, write_ids):
    write_ids(tmp_path / "ids", range(100))
    return tmp_path / "ids"


@pytest.mark.parametrize(
    "read",
    [
        lambda ds: ds[99],
        lambda ds: list(ds.batches(8)),
        lambda ds: list(ds.batches(8, shuffle=True)),
    ],
    ids=["index", "in-order", "shuffled"],
)
def test_open_dataset_notices_the_change(path, write_ids, change, read):
    with fl.open(path) as ds:
        ds[0]
        change(path, write_ids)
        with pytest.raises(fl.FormatError) as caught:
            read(ds)
    assert caught.value.path == str(path)


def test_pickled_dataset_notices_the_change(path, write_ids, change):
    with fl.open(path) as ds:
        pickled = pickle.dumps(ds)
    change(path, write_ids)
    with pytest.raises(fl.FormatError), pickle.loads(pickled) as copy:
        copy[99]
