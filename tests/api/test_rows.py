import gzip
import os
import struct
import sys

import numpy as np
import pytest
from handmade import FORMATS, Trickle, assert_same, noise, npy, sample, take, write
from hypothesis import given, settings
from hypothesis import strategies as st

import fastload as fl

ARRAY = noise((20, 3, 2), ">i2")
ROWS = st.one_of(
    st.slices(25),
    st.lists(st.integers(-20, 19), max_size=30).map(lambda rows: np.array(rows, "i8")),
    st.lists(st.booleans(), min_size=20, max_size=20).map(np.array),
)
KINDS = ["file", "fortran", "gzip", "shards", "stream", "stream without a count"]


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    """For each kind of source, a function that loads rows of ARRAY from it."""
    folder = tmp_path_factory.mktemp("rows")
    parts = [npy(ARRAY[:7]), npy(ARRAY[:0]), gzip.compress(npy(ARRAY[7:8])), npy(ARRAY[8:])]
    shards = [write(folder / f"{i}.npy", part) for i, part in enumerate(parts)]
    file = write(folder / "c.npy", npy(ARRAY))
    fortran = write(folder / "f.npy", npy(np.asfortranarray(ARRAY)))
    layout = fl.Layout([("x", ">i2", (3, 2))])
    return {
        "file": lambda rows: fl.load(file, rows=rows),
        "fortran": lambda rows: fl.load(fortran, rows=rows),
        "gzip": lambda rows: fl.load(gzip.compress(npy(ARRAY)), rows=rows),
        "shards": lambda rows: fl.load(shards, rows=rows),
        "stream": lambda rows: fl.load(Trickle(npy(ARRAY), 7), rows=rows),
        "stream without a count": lambda rows: fl.load(
            Trickle(ARRAY.tobytes(), 7), format=layout, fields="x", rows=rows
        ),
    }


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(rows=ROWS)
def test_rows_mean_what_they_mean_in_numpy(loaders, kind, rows):
    assert_same(loaders[kind](rows), ARRAY[rows])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [[20], [0, -21], np.uint64([2**64 - 1]), np.ones(19, bool)])
def test_row_out_of_range_is_an_index_error(loaders, kind, rows):
    with pytest.raises(IndexError):
        loaders[kind](rows)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", [slice(2, None, 3), slice(None, None, -1), [7, 0, -1, 7], []])
def test_every_format_takes_rows(tmp_path, format, rows):
    file = sample(format)
    assert_same(fl.load(file.write(tmp_path), rows=rows), take(file.data, rows))


def test_fractional_rows_are_not_rounded():
    with pytest.raises(ValueError):
        fl.load(npy(ARRAY), rows=[0.5])


def test_other_records_are_not_decoded():
    got = fl.load(npy([1, 999, 2]), rows=[0, 2], bounds=(0, 9), convert="u1")
    assert_same(got, np.uint8([1, 2]))


@pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" not in os.environ,
    reason="a seek past the end leaves no hole on real Windows",
)
@pytest.mark.parametrize("index_type", ["i4", "u4", "i8"])
def test_rows_past_2_and_4_gib_are_the_right_ones(tmp_path, index_type):
    rows = np.array([2**22 + 5, 0, 2**21 + 5, 2**22 + 6], index_type)
    want, path = noise((4, 1024)), tmp_path / "sparse.u8bin"
    with path.open("wb") as file:
        file.write(struct.pack("<II", 2**22 + 7, 1024))
        for row, values in zip(rows.tolist(), want, strict=True):
            file.seek(8 + row * 1024)
            file.write(values.tobytes())
    assert_same(fl.load(path, rows=rows), want)
    assert_same(fl.load(path, rows=slice(-2, None)), want[[0, 3]])
    path.unlink()
