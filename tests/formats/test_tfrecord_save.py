"""Writing TFRecord. test_tensorflow.py has TensorFlow read the result."""

import gzip
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecords import (
    as_lists,
    example,
    feature_lists,
    floats,
    ints,
    numbered,
    numbered_columns,
    strings,
    tfrecord,
)

import fastload as fl

PAYLOADS = [b"", b"\0\xff", b"x" * 70_000]
FILE = tfrecord(numbered(range(200)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


@pytest.mark.parametrize(
    ("name", "options", "unpack"),
    [
        ("a.tfrecord", {}, bytes),
        ("a", {"format": "tfrecord-raw"}, bytes),
        ("a.tfrecord.gz", {}, gzip.decompress),
        ("a.tfrecord", {"compression": "zlib"}, zlib.decompress),
    ],
)
def test_strings_are_framed_as_payloads(tmp_path, name, options, unpack):
    fl.save(tmp_path / name, fl.load(tfrecord(PAYLOADS), format="tfrecord-raw"), **options)
    assert unpack((tmp_path / name).read_bytes()) == tfrecord(PAYLOADS)


@pytest.mark.parametrize(
    ("column", "stored"),
    [
        (np.int64([-1, 300]), [ints(-1), ints(300)]),
        (np.array([1, 256], ">u2"), [ints(1), ints(256)]),
        (np.float32([[1, 2], [3, 4]]).T, [floats(1, 3), floats(2, 4)]),
        (np.arange(200).reshape(1, 200), [ints(*range(200))]),
    ],
    ids=["int64", "big-endian", "transposed", "long"],
)
def test_columns_are_encoded_as_protobuf_would(path, column, stored):
    fl.save(path, {"x": column})
    assert path.read_bytes() == tfrecord(example(x=feature) for feature in stored)


def test_what_load_returns_round_trips_with_its_types(path):
    payloads = [
        example(a=floats(1, 2), b=strings(b"x", b""), c=ints(), d=strings(b"\0")),
        example(a=floats(3, 4), b=strings(), c=ints(), d=strings(b"")),
    ]
    columns = fl.load(tfrecord(payloads))
    fl.save(path, columns)
    again = fl.load(path)
    assert as_lists(again) == as_lists(columns)
    assert (type(again["d"]), again["c"].values.dtype) == (fl.Strings, np.int64)


def test_raw_feature_is_written_as_one_bytes_value(path):
    images = np.arange(24, dtype="uint8").reshape(2, 3, 4)
    schema = fl.Example({"image": fl.Feature("uint8", (3, 4), raw=True)})
    fl.save(path, {"image": images}, format=schema)
    assert path.read_bytes() == tfrecord(example(image=strings(x.tobytes())) for x in images)
    assert_array_equal(fl.load(path, format=schema)["image"], images, strict=True)


def test_feature_lists_round_trip(path):
    schema = fl.Example({"id": fl.Feature("int64")}, lists={"x": fl.Feature("int64", (None,))})
    payloads = [example(id=ints(0)) + feature_lists(x=[ints(1, 2), ints()]), example(id=ints(1))]
    fl.save(path, fl.load(tfrecord(payloads)), format=schema)
    assert as_lists(fl.load(path)) == {"id": [0, 1], "x": [[[1, 2], []], []]}


def test_batches_are_written_one_after_another(path):
    with fl.open(fl.load(FILE)) as ds:
        fl.save(path, ds.batches(64))
    assert as_lists(fl.load(path)) == numbered_columns(range(200))


def test_no_records_make_an_empty_file(path):
    fl.save(path, {"x": np.zeros(0, "int64")})
    assert path.read_bytes() == b""


@pytest.mark.parametrize(
    "price",
    [np.uint64([1, 2**63]), np.complex64([1j, 2]), np.int64([1, 2, 3])],
    ids=["past-int64", "complex", "another-length"],
)
def test_column_that_the_format_cannot_hold_is_refused(path, price):
    with pytest.raises((ValueError, fl.CheckError), match="price"):
        fl.save(path, {"id": np.arange(2), "price": price})
    assert not path.exists()


def test_failure_midway_leaves_the_old_file_whole(path):
    def batches():
        yield {"id": np.arange(10_000)}
        raise RuntimeError("the producer failed")

    path.write_bytes(FILE)
    with pytest.raises(RuntimeError, match="producer"):
        fl.save(path, batches())
    assert path.read_bytes() == FILE
    assert list(path.parent.iterdir()) == [path]
