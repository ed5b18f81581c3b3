"""Runs of consecutive records, for token files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecords import as_lists, write_shards

import fastload as fl

FILES = np.split(np.arange(26, dtype="<u2"), [10, 13])


@pytest.fixture
def paths(tmp_path):
    for i, tokens in enumerate(FILES):
        tokens.tofile(tmp_path / f"{i}.bin")
    return sorted(tmp_path.iterdir())


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(("size", "step"), [(4, None), (4, 1), (3, 2), (2, 5), (1, 1), (14, 1)])
def test_windows_step_through_each_file_and_never_span_two(paths, size, step, mmap):
    runs = [f[i : i + size] for f in FILES for i in range(0, len(f) - size + 1, step or size)]
    with fl.open(paths, format=fl.Layout("<u2"), mmap=mmap) as tokens:
        windows = tokens.windows(size, step)
        assert (len(windows), windows.schema) == (len(runs), (np.dtype("uint16"), (size,)))
        assert windows[::-1].tolist() == [run.tolist() for run in reversed(runs)]


def test_windows_convert_shuffle_and_pickle(paths):
    with fl.open(paths, format=fl.Layout("<u2"), convert="int64") as tokens:
        pickled = pickle.dumps(tokens.windows(5))
    with pickle.loads(pickled) as windows:
        rows = np.concatenate(list(windows.batches(3, shuffle=True)))
    expected = np.int64([0, 5, 13, 18])[:, None] + np.arange(5)
    assert_array_equal(rows[rows[:, 0].argsort()], expected, strict=True)


def test_every_named_field_gains_the_window_axis():
    layout = fl.Layout([("tag", "u1"), ("xy", "u1", (2,))])
    with fl.open(bytes(range(9)), format=layout) as ds:
        assert as_lists(ds.windows(2, 1)[1]) == {"tag": [3, 6], "xy": [[4, 5], [7, 8]]}


def test_in_memory_array_has_windows():
    assert fl.open(np.arange(5)).windows(3, 2)[:].tolist() == [[0, 1, 2], [2, 3, 4]]


@pytest.mark.parametrize(("size", "step", "word"), [(0, 1, "size"), (2, 0, "step")])
def test_size_and_step_must_be_positive(size, step, word):
    with pytest.raises(ValueError, match=word):
        fl.open(np.arange(5)).windows(size, step)


def test_windows_need_fixed_size_records(tmp_path):
    with fl.open(write_shards(tmp_path, [5])) as ds, pytest.raises(ValueError, match="fixed"):
        ds.windows(2)
