"""tf.train.Example with a declared schema, and the protobuf encodings beneath it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecords import (
    NO_KIND,
    as_lists,
    entry,
    example,
    field,
    float_run,
    floats,
    int_run,
    ints,
    numbered,
    numbered_columns,
    starts,
    strings,
    tag,
    tfrecord,
    varint,
    write,
)

import fastload as fl
from fastload import Feature

FILE = tfrecord(numbered(range(20)))
PAIRS = tfrecord(example(x=ints(i, 10 * i), y=floats(i / 2)) for i in range(4))
UNKNOWN = tag(9, 0) + varint(-1) + tag(10, 1) + bytes(8) + field(11, b"?") + tag(12, 5) + bytes(4)


def decode(feature, *payloads):
    return fl.load(tfrecord(payloads), format=fl.Example({"x": feature}))["x"]


@pytest.mark.parametrize(
    ("feature", "stored", "expected"),
    [
        (Feature("int64"), ints(-1), np.int64(-1)),
        (Feature("int64", (1,)), ints(5), np.int64([5])),
        (Feature("int64", (2,)), ints(-(2**63), 2**63 - 1), np.int64([-(2**63), 2**63 - 1])),
        (Feature("int32"), ints(-(2**31)), np.int32(-(2**31))),
        (Feature("float32", (2, 2)), floats(1, 2, 3, 4), np.float32([[1, 2], [3, 4]])),
        (Feature("float32", (2,)), floats(np.nan, -np.inf), np.float32([np.nan, -np.inf])),
        (Feature("float64"), floats(0.1), np.float64(np.float32(0.1))),
        (Feature("uint8", (2, 2), raw=True), strings(b"\0\1\2\3"), np.uint8([[0, 1], [2, 3]])),
        (Feature("<u2", (2,), raw=True), strings(b"\1\0\0\1"), np.uint16([1, 256])),
        (Feature(">u2", (2,), raw=True), strings(b"\1\0\0\1"), np.uint16([256, 1])),
    ],
)
def test_fixed_feature_is_an_array_that_belongs_to_the_caller(feature, stored, expected):
    column = decode(feature, example(x=stored), example(other=ints(1), x=stored))
    assert_array_equal(column, np.stack([expected, expected]), strict=True)
    assert column.flags.carray


@pytest.mark.parametrize(
    ("feature", "stored", "row"),
    [
        (Feature("int64", (None,)), ints(1, -2, 300), [1, -2, 300]),
        (Feature("float32", (None, 3)), floats(1, 2, 3, 4, 5, 6), [[1, 2, 3], [4, 5, 6]]),
        (Feature("uint16", (None,), raw=True), strings(b"\1\0\0\1"), [1, 256]),
        (Feature(bytes, (None,)), strings(b"a\0", b""), [b"a\0", b""]),
    ],
)
def test_variable_feature_is_ragged_and_empty_where_absent(feature, stored, row):
    column = decode(feature, example(), example(x=stored), example(x=NO_KIND))
    assert isinstance(column, fl.Ragged)
    assert column.tolist() == [[], row, []]
    assert_array_equal(column.offsets, np.int64([0, 0, len(row), len(row)]), strict=True)


def test_bytes_feature_is_strings_with_nuls_intact():
    values = [b"\0a\0", b"", b"\xff" * 200]
    column = decode(Feature(bytes), *(example(x=strings(value)) for value in values))
    assert isinstance(column, fl.Strings)
    assert column.tolist() == values


@pytest.mark.parametrize(
    ("dtype", "shape", "default", "stored", "value"),
    [
        ("int64", (), 0, ints(4), 4),
        ("float32", (), 1.5, floats(4), 4),
        ("int64", (2,), [7, 8], ints(1, 2), [1, 2]),
        (bytes, (), b"none", strings(b"some"), b"some"),
    ],
)
def test_absent_key_or_kind_takes_the_default(dtype, shape, default, stored, value):
    payloads = example(), example(x=stored), example(x=NO_KIND), b""
    column = decode(Feature(dtype, shape, default=default), *payloads)
    assert column.tolist() == [default, value, default, default]


@pytest.mark.parametrize(
    ("feature", "good", "bad"),
    [
        pytest.param(Feature("int64"), ints(1), None, id="absent"),
        pytest.param(Feature("int64"), ints(1), NO_KIND, id="no-kind"),
        pytest.param(Feature("int64"), ints(1), ints(1, 2), id="too-many"),
        pytest.param(Feature("float32", (2,)), floats(1, 2), floats(1), id="too-few"),
        pytest.param(Feature("int64", default=0), ints(1), ints(), id="empty-despite-default"),
        pytest.param(Feature("int64"), ints(1), floats(1), id="wrong-kind"),
        pytest.param(Feature("int64", (None,)), ints(1), strings(b"1"), id="wrong-ragged-kind"),
        pytest.param(Feature("int64", (None, 2)), ints(1, 2), ints(1, 2, 3), id="partial-row"),
        pytest.param(Feature(bytes), strings(b"a"), strings(b"a", b"b"), id="two-strings"),
        pytest.param(Feature("u1", (2,), raw=True), strings(b"ab"), strings(b"abc"), id="raw-size"),
        pytest.param(Feature("u2", (None,), raw=True), strings(b""), strings(b"a"), id="raw-odd"),
        pytest.param(Feature("int64"), ints(1), field(3, field(1, b"\x80" * 11)), id="varint"),
    ],
)
def test_record_that_breaks_the_schema_is_named_with_its_feature(tmp_path, feature, good, bad):
    payloads = [example(price=good)] * 2 + [example() if bad is None else example(price=bad)]
    path = write(tmp_path / "a.tfrecord", payloads)
    with pytest.raises(fl.FormatError, match="price") as caught:
        fl.load(path, format=fl.Example({"price": feature}))
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(path), 2, starts(payloads)[2])


ENCODINGS = {
    "unpacked": example(x=ints(1, 2, 3, packed=False)),
    "mixed-runs": example(x=field(3, int_run([1]) + int_run([2], packed=False) + int_run([3]))),
    "repeated-list-merges": example(x=ints(1) + ints(2, 3)),
    "last-kind-wins": example(x=ints(9) + floats(9) + ints(1, 2, 3)),
    "value-before-key": field(1, field(1, field(2, ints(1, 2, 3)) + field(1, b"x"))),
    "last-key-wins": field(1, entry("x", floats(9)) + entry("x", ints(1, 2, 3))),
    "concatenated": example(x=ints(9)) + example(x=ints(1, 2, 3)) + example(y=ints(9)),
    "padded-varint": example(x=field(3, field(1, b"\x81\x80\x00\x02\x03"))),
    "unknown-in-example": UNKNOWN + example(x=ints(1, 2, 3)) + UNKNOWN,
    "unknown-in-features": field(1, UNKNOWN + entry("x", ints(1, 2, 3))),
    "unknown-in-entry": field(1, field(1, field(1, b"x") + UNKNOWN + field(2, ints(1, 2, 3)))),
    "unknown-in-feature": example(x=UNKNOWN + ints(1, 2, 3)),
    "unknown-in-list": example(x=field(3, int_run([1]) + UNKNOWN + int_run([2, 3]))),
}


@pytest.mark.parametrize("shape", [(3,), (None,)])
@pytest.mark.parametrize("name", ENCODINGS)
def test_every_protobuf_encoding_gives_the_same_values(name, shape):
    assert decode(Feature("int64", shape), ENCODINGS[name]).tolist() == [[1, 2, 3]]


def test_packed_and_unpacked_floats_are_joined():
    stored = field(2, float_run([1, 2]) + float_run([3], packed=False) + float_run([4]))
    assert decode(Feature("float32", (4,)), example(x=stored)).tolist() == [[1, 2, 3, 4]]


MALFORMED = {
    "endless-tag": b"\x80" * 20,
    "endless-length": tag(1, 2) + b"\xff" * 20,
    "length-past-the-end": example(x=floats(1))[:-1],
    "huge-length": tag(1, 2) + varint(2**63),
    "length-past-its-parent": field(1, tag(1, 2) + varint(9)) + UNKNOWN,
    "cut-float": example(x=field(2, field(1, b"\0\0\0"))),
    "cut-unknown-field": tag(9, 1) + b"\0",
    "no-such-wire-type": tag(9, 7),
    "field-zero": b"\0\0",
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_protobuf_is_an_error_at_its_record(name):
    payloads = [example(x=floats(1)), MALFORMED[name], example(x=floats(2))]
    with pytest.raises(fl.FormatError) as caught:
        decode(Feature("float32", (None,)), *payloads)
    assert (caught.value.record, caught.value.offset) == (1, starts(payloads)[1])


def test_fields_selects_a_column_or_a_dict_and_decodes_no_others():
    schema = fl.Example({"id": Feature("int64"), "name": Feature("float32")})
    assert fl.load(FILE, format=schema, fields="id").tolist() == list(range(20))
    assert list(fl.load(FILE, format=schema, fields=["id"])) == ["id"]


def test_unknown_field_error_lists_the_real_ones():
    with pytest.raises(ValueError, match="tokens"):
        fl.load(FILE, fields="label")


@pytest.mark.parametrize(
    "rows", [slice(3, 9), slice(None, None, -3), slice(5, 5), np.int32([19, 0, 0, -2])], ids=str
)
def test_rows_has_numpys_meaning(rows):
    assert as_lists(fl.load(FILE, rows=rows)) == numbered_columns(np.arange(20)[rows].tolist())


def test_rows_that_were_not_asked_for_are_not_decoded():
    data = tfrecord([example(x=floats(1)), example(x=ints(2))])
    schema = fl.Example({"x": Feature("int64")})
    assert fl.load(data, format=schema, rows=slice(1, 2))["x"].tolist() == [2]


def test_convert_applies_to_dense_and_ragged_columns():
    loaded = fl.load(FILE, convert={"id": fl.Convert("float32", divide=7), "tokens": "int16"})
    assert_array_equal(loaded["id"], np.arange(20, dtype="float32") / 7, strict=True)
    assert loaded["tokens"].values.dtype == np.int16
    assert loaded["tokens"].tolist() == numbered_columns(range(20))["tokens"]


def test_raw_image_is_normalised_by_channel():
    schema = fl.Example({"x": Feature("uint8", (2, 2), raw=True)})
    convert = fl.Convert("float32", divide=2, mean=[0, 1], std=[1, 2])
    loaded = fl.load(tfrecord([example(x=strings(b"\0\2\6\12"))]), format=schema, convert=convert)
    assert loaded["x"].tolist() == [[[0, 1], [1, 2]]]


@pytest.mark.parametrize(
    "options",
    [
        {"format": fl.Example({"x": Feature("int8", (2,))})},
        {"convert": {"x": "int8"}},
        {"bounds": {"x": (0, 127)}},
    ],
    ids=["declared", "convert", "bounds"],
)
def test_value_out_of_range_is_a_check_error(options):
    with pytest.raises(fl.CheckError) as caught:
        fl.load(tfrecord([example(x=ints(0, 127)), example(x=ints(1, 128))]), **options)
    assert (caught.value.index, caught.value.value) == (3, 128)


def test_bounds_checks_ragged_values():
    with pytest.raises(fl.CheckError) as caught:
        fl.load(FILE, bounds={"tokens": (0, 1)})
    assert caught.value.value == 2


def test_out_fills_views_and_touches_nothing_else():
    canvas = np.full((4, 4), -1, "int64")
    out = {"x": canvas[:, 2:0:-1], "y": np.empty(4, "float32")}
    assert fl.load(PAIRS, out=out)["x"] is out["x"]
    assert canvas.tolist() == [[-1, 10 * i, i, -1] for i in range(4)]
    assert out["y"].tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize(("shape", "dtype"), [((5, 2), "i8"), ((4, 1), "i8"), ((4, 2), "i4")])
def test_mismatched_out_is_refused_before_any_write(shape, dtype):
    out = np.zeros(shape, dtype)
    with pytest.raises(ValueError, match=r"shape|dtype"):
        fl.load(PAIRS, fields="x", out=out)
    assert not out.any()


def test_out_is_refused_for_a_ragged_column():
    with pytest.raises(ValueError, match="tokens"):
        fl.load(FILE, fields="tokens", out=np.zeros((20, 3), "int64"))
