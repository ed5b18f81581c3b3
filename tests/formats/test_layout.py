"""Layouts of fixed-size records."""

import gzip
import struct

import numpy as np
import pytest
from handmade import Trickle, assert_same, noise, take, write

import fastload as fl

FIELDS = [("id", ">u8"), ("flag", "u1"), ("points", "<f4", (2, 3)), ("tag", "S3")]
COLUMNS = {
    "id": noise(5, "u8"),
    "flag": noise(5),
    "points": noise((5, 2, 3), "f4"),
    "tag": np.array([b"abc", b"d", b"", b"e\0f", b"ghi"]),
}
BODY = b"".join(
    struct.pack(">QB", number, flag) + struct.pack("<6f3s", *points.flat, tag)
    for number, flag, points, tag in zip(*COLUMNS.values(), strict=True)
)
COUNTED = {"header": [("magic", "S4"), ("count", "<u4")], "count": "count"}


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
@pytest.mark.parametrize(
    ("options", "header"),
    [({}, b""), ({"header": 7}, b"skip me"), (COUNTED, b"DATA\5\0\0\0")],
    ids=["no header", "byte count", "fields"],
)
def test_packed_fields_become_native_columns(wrap, options, header):
    assert_same(fl.load(wrap(header + BODY), format=fl.Layout(FIELDS, **options)), COLUMNS)


def test_numpy_dtype_keeps_its_offsets():
    dtype = np.dtype({"names": ["a", "b"], "formats": [">i2", "u1"], "offsets": [5, 1]})
    content = noise(4 * dtype.itemsize).tobytes()
    records = np.frombuffer(content, dtype)
    assert_same(fl.load(content, format=fl.Layout(dtype)), {"a": records["a"], "b": records["b"]})


@pytest.mark.parametrize("dtype", ["<u2", ">u4", np.dtype("<f8")])
def test_bare_dtype_is_one_unnamed_array(dtype):
    tokens = noise(1000, dtype)
    assert_same(fl.load(tokens.tobytes(), format=fl.Layout(dtype)), tokens)


def test_single_named_field_is_still_a_dict():
    assert_same(fl.load(b"\1\2", format=fl.Layout([("x", "u1")])), {"x": np.uint8([1, 2])})


def test_count_of_zero_gives_empty_columns():
    got = fl.load(b"DATA\0\0\0\0", format=fl.Layout(FIELDS, **COUNTED))
    assert_same(got, take(COLUMNS, slice(0)))


@pytest.mark.parametrize(
    "content",
    [b"DAT", b"DATA\6\0\0\0" + BODY, b"DATA\xff\xff\xff\xff" + BODY],
    ids=["cut header", "one more", "huge count"],
)
def test_file_shorter_than_its_header_says_is_an_error(content):
    with pytest.raises(fl.FormatError):
        fl.load(content, format=fl.Layout(FIELDS, **COUNTED))


def test_c_struct_needs_align_and_the_error_says_so(tmp_path):
    fields = [("a", "u1"), ("b", "<f8"), ("c", "<u2"), ("d", "<u4")]
    rows = [(i, i / 2, 300 + i, 70_000 + i) for i in range(7)]
    path = write(tmp_path / "a.dat", b"".join(struct.pack("<B7xdH2xI", *row) for row in rows))
    got = fl.load(path, format=fl.Layout(fields, align=True))
    assert list(zip(*(got[name].tolist() for name in "abcd"), strict=True)) == rows
    with pytest.raises(fl.FormatError, match="padding"):
        fl.load(path, format=fl.Layout(fields))


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        pytest.param([], {}, id="no fields"),
        pytest.param([("a", "u1"), ("a", "u1")], {}, id="repeated name"),
        pytest.param([("a", "O")], {}, id="objects"),
        pytest.param([("a", "u1", (-1,))], {}, id="negative axis"),
        pytest.param(FIELDS, {"header": -1}, id="negative header"),
        pytest.param(FIELDS, {"count": "count"}, id="count without a header"),
        pytest.param(FIELDS, COUNTED | {"count": "n"}, id="count not in the header"),
    ],
)
def test_bad_description_is_refused_at_once(fields, options):
    with pytest.raises(ValueError):
        fl.Layout(fields, **options)
