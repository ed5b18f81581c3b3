import gzip

import numpy as np
import pytest
from handmade import (
    NUMBERS,
    Trickle,
    assert_mentions,
    assert_same,
    noise,
    npy,
    npy_with_header,
    write,
)

import fastload as fl


def header(descr="'<i2'", fortran="False", shape="(2, 3)"):
    return f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}"


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", [*NUMBERS, "c8", "c16", "M8[s]", "m8[ms]", "S5", "U3"])
def test_every_dtype_loads_in_native_order(order, dtype):
    values = noise((5, 3), dtype) if dtype[0] in "biufc" else noise((5, 3), "i2").astype(dtype)
    want = values.astype(order + dtype)
    assert_same(fl.load(npy(want)), want)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1,), (2, 1, 3, 1, 2)])
def test_every_version_and_shape_loads(version, shape):
    assert_same(fl.load(npy(noise(shape, "f8"), version)), noise(shape, "f8"))


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
@pytest.mark.parametrize("dtype", ["u1", ">i4", "c16"])
@pytest.mark.parametrize("shape", [(5, 3), (4, 3, 2), (2, 3, 4, 5), (130, 70)])
def test_fortran_order_comes_back_in_c_order(wrap, dtype, shape):
    want = np.asfortranarray(noise(shape, dtype))
    got = fl.load(wrap(npy(want)))
    assert_same(got, want)
    assert got.flags.c_contiguous


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        pytest.param(header(shape="(2L, 3L)"), (2, 3), id="python 2 longs"),
        pytest.param(header().replace(", }", "}"), (2, 3), id="no trailing comma"),
        pytest.param(header().replace("'", '"'), (2, 3), id="double quotes"),
        pytest.param(header() + " ", (2, 3), id="another data offset"),
        pytest.param(header(fortran="True", shape="(6,)"), (6,), id="fortran 1-d"),
        pytest.param(header() + " " * 92_000, (2, 3), id="long header"),
    ],
)
def test_headers_of_other_writers_load(text, shape):
    want = noise(shape, "<i2")
    got = fl.load(npy_with_header(text, want.tobytes(), version=2))
    assert_same(got, want)
    assert got.flags.aligned


def test_single_bytes_may_claim_a_byte_order():
    content = npy_with_header(header("'<u1'", shape="(3,)"), b"\1\2\3")
    assert_same(fl.load(content), np.uint8([1, 2, 3]))


@pytest.mark.parametrize("align", [False, True])
def test_structured_dtype_is_one_array(align):
    fields = [("größe", "u1"), ("位置", ">f4", (2,)), ("inner", [("a", ">i2"), ("b", "S3")])]
    want = np.zeros(4, np.dtype(fields, align=align))
    want["größe"], want["位置"], want["inner"] = noise(4), noise((4, 2), "f4"), (258, b"abc")
    assert_same(fl.load(npy(want, (3, 0))), want)


def test_bytes_after_the_data_are_ignored():
    assert_same(fl.load(npy(noise((3, 2))) + b"and more"), noise((3, 2)))


def test_object_dtype_is_refused():
    with pytest.raises(fl.FormatError, match=r"(?i)object"):
        fl.load(npy(np.array([{}, None])))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("[1, 2]", id="not a dict"),
        pytest.param(header()[:-1], id="unclosed"),
        pytest.param("{'descr': '<i2', 'shape': (2, 3)}", id="missing key"),
        pytest.param(header(descr="'<q9'"), id="unknown dtype"),
        pytest.param(header(descr="[('a', '|O')]", shape="(1,)"), id="object field"),
        pytest.param(header(descr="[('a', " * 40 + "'<i2'" + ")]" * 40), id="nested too deep"),
        pytest.param(header(fortran="'yes'"), id="order is not a bool"),
        pytest.param(header(shape="(-1, 3)"), id="negative axis"),
        pytest.param(header(shape="(2.0, 3)"), id="float axis"),
        pytest.param(header(shape="(len('ab'), 3)"), id="expression"),
        pytest.param(header(shape=f"({2**62}, {2**62})"), id="size overflows"),
        pytest.param(header() + " " * 2**20, id="header past 1 MiB"),
    ],
)
def test_malformed_header_is_an_error(text):
    with pytest.raises(fl.FormatError):
        fl.load(npy_with_header(text, bytes(12), version=2))


def test_unknown_version_is_an_error():
    with pytest.raises(fl.FormatError, match=r"(?i)version"):
        fl.load(npy_with_header(header(), bytes(12), version=9))


@pytest.mark.parametrize("with_out", [False, True])
def test_missing_bytes_are_counted_before_out_is_touched(tmp_path, with_out):
    path = write(tmp_path / "a.npy", npy(noise((100, 10), "f4"))[:-6])
    out = np.zeros((100, 10), "f4")
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path, out=out if with_out else None)
    counts_header = "4,128" in str(caught.value)
    assert_mentions(caught.value, *(("4,128", "4,122") if counts_header else ("4,000", "3,994")))
    assert not out.any()
