"""Layouts in which an earlier field gives the size of a later one."""

import gzip
import struct

import numpy as np
import pytest
from tfrecords import as_lists

import fastload as fl

FIELDS = [("id", "<u8"), ("n", "<u4"), ("points", "<f4", ("n", 3))]
LAYOUT = fl.Layout(FIELDS)
COUNTED = fl.Layout(FIELDS, header=[("magic", "S4"), ("count", "<u4")], count="count")
POINTS = [[[1, 2, 3], [4, 5, 6]], [], [[7, 8, 9]]]
COLUMNS = {"id": [10, 11, 12], "n": [2, 0, 1], "points": POINTS}
RECORDS = [
    struct.pack("<QI", 10 + i, len(points)) + np.array(points, "<f4").tobytes()
    for i, points in enumerate(POINTS)
]
FILE = b"".join(RECORDS)
LAST = len(FILE) - len(RECORDS[2])


@pytest.mark.parametrize(
    ("layout", "data"),
    [
        (LAYOUT, FILE),
        (LAYOUT, gzip.compress(FILE)),
        (fl.Layout(FIELDS, header=5), b"skip!" + FILE),
        (COUNTED, b"PNTS\3\0\0\0" + FILE),
    ],
    ids=["plain", "gzip", "skipped-header", "counted"],
)
def test_sized_field_is_ragged(layout, data):
    loaded = fl.load(data, format=layout)
    assert as_lists(loaded) == COLUMNS
    assert (loaded["points"].values.shape, loaded["points"].values.dtype) == ((3, 3), np.float32)


@pytest.mark.parametrize("size", ["u1", "<i2", ">u2", ">i4", "<u8"])
def test_any_integer_is_a_size_and_values_come_back_native(size):
    layout = fl.Layout([("n", size), ("x", ">i2", ("n",)), ("end", "u1")])
    loaded = fl.load((np.array(2, size).tobytes() + b"\1\0\xff\xfe\7") * 2, format=layout)
    assert as_lists(loaded) == {"n": [2, 2], "x": [[256, -2]] * 2, "end": [7, 7]}
    assert loaded["x"].values.dtype == np.int16


def test_several_fields_may_be_sized():
    fields = [("a", "u1"), ("x", "u1", ("a",)), ("b", "u1"), ("y", "u1", ("b",))]
    layout = fl.Layout([*fields, ("z", "u1", ("a",))])
    loaded = fl.load(bytes([1, 5, 2, 6, 7, 8, 0, 1, 9]), format=layout, fields=["x", "y", "z"])
    assert as_lists(loaded) == {"x": [[5], []], "y": [[6, 7], [9]], "z": [[8], []]}


def test_two_sized_axes_give_a_nested_ragged():
    layout = fl.Layout([("h", "u1"), ("w", "u1"), ("image", "u1", ("h", "w", 3))])
    images = [np.arange(h * w * 3, dtype="u1").reshape(h, w, 3) for h, w in [(2, 1), (1, 3)]]
    data = b"".join(bytes(image.shape[:2]) + image.tobytes() for image in images)
    column = fl.load(data, format=layout)["image"]
    assert isinstance(column.values, fl.Ragged)
    assert column.tolist() == [image.tolist() for image in images]


def test_vector_file_with_uneven_rows_is_read_by_the_layout_its_error_suggests():
    data = struct.pack("<i2fi1fi3f", 2, 1, 2, 1, 3, 3, 4, 5, 6)
    with pytest.raises(fl.FormatError, match="Layout"):
        fl.load(data, format="fvecs")
    layout = fl.Layout([("d", "<i4"), ("vector", "<f4", ("d",))])
    assert fl.load(data, format=layout)["vector"].tolist() == [[1, 2], [3], [4, 5, 6]]


def test_fields_rows_convert_bounds_and_out_apply():
    options = {"format": LAYOUT, "fields": "points"}
    halves = fl.load(FILE, rows=[2, 1], convert=fl.Convert("float64", divide=2), **options)
    assert (halves.tolist(), halves.values.dtype) == ([[[3.5, 4, 4.5]], []], np.float64)
    with pytest.raises(fl.CheckError):
        fl.load(FILE, bounds=(1, 8), **options)
    out = np.zeros(6, "uint64")
    fl.load(FILE, format=LAYOUT, fields="id", out=out[::2])
    assert out.tolist() == [10, 0, 11, 0, 12, 0]


def test_a_cut_anywhere_is_an_error_and_skip_keeps_the_whole_records():
    for size in range(LAST + 1, len(FILE)):
        with pytest.raises(fl.FormatError) as caught:
            fl.load(FILE[:size], format=LAYOUT)
        assert (caught.value.record, caught.value.offset) == (2, LAST)
        with pytest.warns(fl.DataLossWarning):
            assert fl.load(FILE[:size], format=LAYOUT, on_error="skip")["id"].tolist() == [10, 11]


@pytest.mark.parametrize("size", [-1, 2**40, 2**61, 2**63 - 1])
def test_negative_or_absurd_size_is_an_error(size):
    layout = fl.Layout([("n", "<i8"), ("x", "<f8", ("n",))])
    with pytest.raises(fl.FormatError) as caught:
        fl.load(struct.pack("<qdqd", 1, 0.5, size, 0.5), format=layout)
    assert (caught.value.record, caught.value.offset) == (1, 16)


@pytest.mark.parametrize("count", [2, 4, 2**32 - 1])
def test_header_count_must_match_the_records(count):
    with pytest.raises(fl.FormatError):
        fl.load(b"PNTS" + struct.pack("<I", count) + FILE, format=COUNTED)


@pytest.mark.parametrize(
    "fields",
    [
        [("x", "u1", ("width",))],
        [("x", "u1", ("width",)), ("width", "u1")],
        [("width", "<f4"), ("x", "u1", ("width",))],
    ],
    ids=["unknown", "later", "float"],
)
def test_size_must_be_an_earlier_integer_field(fields):
    with pytest.raises(ValueError, match="width"):
        fl.Layout(fields)


def test_dataset_gathers_rows_across_files(tmp_path):
    (tmp_path / "a.bin").write_bytes(FILE)
    with fl.open([tmp_path / "a.bin"] * 2, format=LAYOUT) as ds:
        assert (len(ds), ds.format) == (6, LAYOUT)
        assert ds.schema["points"] == (np.dtype("float32"), (None, 3))
        assert ds[[5, 0, 4]]["points"].tolist() == [POINTS[2], POINTS[0], POINTS[1]]


@pytest.mark.parametrize("names", [["id", "n", "points"], ["id", "points"]])
def test_save_writes_the_same_bytes_with_or_without_the_sizes(tmp_path, names):
    fl.save(tmp_path / "a.bin", fl.load(FILE, format=LAYOUT, fields=names), format=LAYOUT)
    assert (tmp_path / "a.bin").read_bytes() == FILE


def test_save_counts_the_records_of_every_batch_in_the_header(tmp_path):
    layout = fl.Layout(FIELDS, header=[("count", "<u4")], count="count")
    fl.save(tmp_path / "a.bin", (fl.load(FILE, format=LAYOUT) for _ in range(2)), format=layout)
    assert (tmp_path / "a.bin").read_bytes() == b"\6\0\0\0" + FILE * 2


@pytest.mark.parametrize(
    ("length", "sizes"), [(3, {"width": np.uint8([4])}), (256, {})], ids=["wrong", "overflowing"]
)
def test_save_refuses_a_size_it_cannot_store(tmp_path, length, sizes):
    layout = fl.Layout([("width", "u1"), ("x", "u1", ("width",))])
    x = fl.Ragged(np.zeros(length, "uint8"), np.int64([0, length]))
    with pytest.raises((ValueError, fl.CheckError), match="width"):
        fl.save(tmp_path / "a.bin", {**sizes, "x": x}, format=layout)
    assert not list(tmp_path.iterdir())
