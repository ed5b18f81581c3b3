import json
import math
import random

import numpy as np
import pytest

import fastload as fl
from fastload._formats.safetensors import strict_json
from fastload._formats.safetensors.header import (
    CODES,
    code_of,
    dtype_of,
    parse,
    parse_index,
    serialise,
)


def entry(dtype="U8", shape=(1,), offsets=(0, 1)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def text(**entries):
    return json.dumps(entries).encode()


def spelt(dtype='"U8"', shape="[1]", offsets="[0,1]", more=""):
    return f'{{"a":{{"dtype":{dtype},"shape":{shape},"data_offsets":{offsets}{more}}}}}'.encode()


def listed(header):
    spans = zip(header.starts.tolist(), header.stops.tolist(), strict=True)
    return list(zip(header.names, header.codes, header.shapes, spans, strict=True))


def split(file):
    size = int.from_bytes(file[:8], "little")
    return file[8 : 8 + size], file[8 + size :]


MIXED = text(
    last=entry("BF16", [2, 3], [9, 21]),
    __metadata__={"format": "pt", "é\n": '"'},
    scalar=entry("F64", [], [1, 9]),
    empty=entry("F32", [4, 0], [1, 1]),
    first=entry("BOOL"),
)


def test_tensors_come_in_the_order_of_their_data():
    header = parse(MIXED + b"   ", 21)
    assert header.metadata == {"format": "pt", "é\n": '"'}
    assert listed(header) == [
        ("first", "BOOL", (1,), (0, 1)),
        ("empty", "F32", (4, 0), (1, 1)),
        ("scalar", "F64", (), (1, 9)),
        ("last", "BF16", (2, 3), (9, 21)),
    ]


def test_white_space_and_the_order_of_keys_are_free():
    loose = json.dumps(json.loads(MIXED), indent="\t", sort_keys=True, separators=(" ,\r", " : "))
    assert listed(parse(f" {loose}\n".encode(), None)) == listed(parse(MIXED, 21))


@pytest.mark.parametrize("header", [b"{}", b'{"__metadata__": null}', b'{"__metadata__":{}}'])
def test_header_may_have_no_tensors(header):
    assert parse(header, 0).metadata == {} and listed(parse(header, 0)) == []


def test_empty_tensors_keep_their_order():
    names = ["", *map(chr, range(40, 90))]
    tight = json.dumps({name: entry("U8", [0], [0, 0]) for name in names}, separators=(",", ":"))
    assert parse(tight.encode(), 0).names == names


@pytest.mark.parametrize("escaped", [False, True])
def test_names_are_any_text(escaped):
    names = ["", '"\\/\b\f\n\r\t', "\0\x7f\x80\u07ff\u0800\uffff", "a\U0001f600b\U0010ffff"]
    entries = {name: entry(offsets=[k, k + 1]) for k, name in enumerate(names)}
    assert parse(json.dumps(entries, ensure_ascii=escaped).encode(), 4).names == names


def test_keys_and_dtypes_may_be_escaped():
    header = spelt(r'"\u00558"').replace(b"shape", rb"sha\u0070e")
    assert listed(parse(header, 1)) == [("a", "U8", (1,), (0, 1))]


def test_unknown_keys_of_a_tensor_are_passed_over():
    more = ',"x":[null,true,false,-1.5e+3,{"shape":"]"},' + "9" * 5000 + "]"
    assert parse(spelt(more=more), 1).shapes == [(1,)]


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        (b"", 0, "not valid JSON"),
        (b"[]", 0, "not a JSON object"),
        (b"{}\0", 0, "not valid JSON .at byte 2 "),
        (b"{}{}", 0, "not valid JSON"),
        (spelt(more=","), 1, "not valid JSON"),
        (spelt(more=',"x":NaN'), 1, "not valid JSON"),
        (spelt().replace(b'"a"', b'"\xff"'), 1, "not UTF-8"),
        (spelt().replace(b'"a"', b'"\n"'), 1, "not valid JSON"),
        (spelt().replace(b'"a"', rb'"\ud800"'), 1, "not valid JSON"),
        (spelt().replace(b'"a"', rb'"\udc00\ud800"'), 1, "not valid JSON"),
        (text(a=1), 0, "'a' needs exactly one each"),
        (text(a={"dtype": "U8", "shape": [0]}), 0, "'a' needs exactly one each"),
        (spelt(more=',"shape":[1]'), 1, "exactly one each"),
        (spelt(more=',"dtype":"I8"'), 1, "exactly one each"),
        (spelt(more=',"data_offsets":[0,1]'), 1, "exactly one each"),
        (spelt('"F128"'), 1, "unknown dtype.*F128"),
        (spelt(r'"U8\u0000"'), 1, "unknown dtype"),
        *[
            (spelt(shape=shape), 1, "shape of tensor 'a' is not")
            for shape in ["1", "[-1]", "[1.0]", "[1e0]", "[-0]", "[true]", "[[1]]", "{}"]
        ],
        *[(spelt(shape=shape), 1, "not valid JSON") for shape in ["[01]", "[1,]", "[1 1]"]],
        (spelt(shape=f"[{2**64 + 1}]"), 1, "shape of tensor 'a' is not"),
        (text(a=entry(shape=[2**32, 2**32], offsets=[0, 0])), 0, "overflows"),
        (text(a=entry(shape=[0, 2**40, 2**40], offsets=[0, 0])), 0, "overflows"),
        (text(a=entry("F64", [2**58], [0, 0])), 0, "overflows"),
        *[
            (spelt(offsets=offsets), 1, "data_offsets of tensor 'a' are not")
            for offsets in ["[]", "[0]", "[0,1,2]", "[-1,0]", "[0,1.0]", f"[0,{2**64 + 1}]"]
        ],
        (spelt(offsets="[1,0]"), 1, "takes 1 bytes, but its data_offsets are 1 and 0"),
        (spelt('"F32"'), 1, "takes 4 bytes"),
        (spelt('"F4"', "[3]"), 1, "takes 12 bits"),
        (spelt(offsets="[1,2]"), 2, "gap of 1 bytes"),
        (text(a=entry(), b=entry(offsets=[3, 4])), 4, "'b' starts at byte 3 .* gap of 2"),
        (text(a=entry(), b=entry()), 1, "'b' .* overlaps 'a'"),
        (text(a=entry("U16", [1], [0, 2]), b=entry("U8", [0], [1, 1])), 2, "overlaps"),
        (spelt(), 0, "cut short"),
        (spelt(), 3, "2 spare bytes"),
        (b"{}", 1, "1 spare bytes"),
        (text(a=entry(), b=entry(offsets=[1, 2])).replace(b'"b"', rb'"\u0061"'), 2, "'a' appears"),
        (text(__metadata__={"a": 1}), 0, "strings to strings"),
        (text(__metadata__=[]), 0, "strings to strings"),
        (b'{"__metadata__":null,"__metadata__":{}}', 0, "only once"),
        (b'{"__metadata__":{"k":"1","k":"2"}}', 0, "'k' appears 2 times"),
    ],
)
def test_bad_header_is_refused_with_its_reason(header, size, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse(header, size)
    assert not isinstance(caught.value, fl.LimitError)


def test_limits_are_exact(monkeypatch):
    def nested(depth):
        return spelt(more=',"x":' + "[" * (depth - 2) + "]" * (depth - 2))

    assert parse(nested(32), 1).names == ["a"]
    assert parse(text(a=entry(shape=[1] * 32)), 1).shapes == [(1,) * 32]
    for header in nested(33), nested(1_000_000), text(a=entry(shape=[1] * 33)):
        with pytest.raises(fl.LimitError, match="more than 32"):
            parse(header, 1)
    monkeypatch.setattr(strict_json, "LARGEST_TEXT", 4)
    assert parse(b"{}  ", 0).names == []
    with pytest.raises(fl.LimitError, match="5 bytes"):
        parse(b"{}   ", 0)


def test_brackets_and_quotes_in_a_name_are_not_nesting():
    names = ['"' + "[" * 40, "\\", "{" * 40]
    assert parse(text(**dict.fromkeys(names, entry("U8", [0], [0, 0]))), 0).names == names


def test_message_is_short_and_printable_whatever_the_name():
    with pytest.raises(ValueError) as caught:
        parse(text(**{"\x1b[2J" + "x" * 10_000: "\x1b"}), 0)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 400


def test_every_cut_is_refused():
    for size in range(len(MIXED)):
        with pytest.raises(ValueError, match=r"byte \d+ of the JSON"):
            parse(MIXED[:size], 21)


def test_damaged_header_is_accepted_only_if_the_reference_accepts_it():
    reference = pytest.importorskip("safetensors")
    rng, accepted = random.Random(0), 0
    whole = MIXED.replace(b'"BOOL"', b'"BOOL", "x": [-1.5e1, true, {"y": null}]')
    for _ in range(5000):
        at = rng.randrange(len(whole))
        patch = bytes(rng.choices(b'{}[]",:\\u019-.eE \n\0\xc3', k=rng.randrange(3)))
        header = whole[:at] + patch + whole[at + rng.randrange(3) :]
        try:
            found = reference.deserialize(len(header).to_bytes(8, "little") + header + bytes(21))
            want = {name: (tensor["dtype"], tuple(tensor["shape"])) for name, tensor in found}
        except reference.SafetensorError:
            with pytest.raises(ValueError):
                parse(header, 21)
        else:
            accepted += 1
            assert {
                name: (code, shape) for name, code, shape, _ in listed(parse(header, 21))
            } == want
    assert accepted > 300


ARRAYS = {
    f"{name}.é": np.arange(3 * size).reshape(size, 3).astype(name)
    for size, name in enumerate(["u1", "f8", "?", "f2", "i4", "c8", "i1", "u2", "i8", "f4"])
}


def test_reads_what_the_reference_writes():
    header, data = split(pytest.importorskip("safetensors.numpy").save(ARRAYS, {"k": "v"}))
    found = parse(header, len(data))
    assert found.metadata == {"k": "v"} and sorted(found.names) == sorted(ARRAYS)
    for name, code, shape, (start, stop) in listed(found):
        array = ARRAYS[name]
        assert (dtype_of(code), shape, data[start:stop]) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


def test_reference_reads_what_is_written(tmp_path):
    reference = pytest.importorskip("safetensors")
    tensors = {name: (code_of(array.dtype), array.shape) for name, array in ARRAYS.items()}
    head, order = serialise(tensors)
    (tmp_path / "a").write_bytes(head + b"".join(ARRAYS[name].tobytes() for name in order))
    with reference.safe_open(tmp_path / "a", "numpy") as file:
        assert sorted(file.keys()) == sorted(ARRAYS)
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(file.get_tensor(name), array, strict=True)


def test_codes_mean_what_they_mean_to_the_reference():
    torch = pytest.importorskip("torch")
    reference = pytest.importorskip("safetensors.torch")
    for code, (bits, name) in CODES.items():
        if name:
            header, data = split(reference.save({"a": torch.empty(2, dtype=getattr(torch, name))}))
            assert parse(header, len(data)).codes == [code] == [code_of(dtype_of(code))]
            assert dtype_of(code).itemsize * 8 == bits


def test_written_tensors_are_aligned():
    head, order = serialise({"a": ("U8", (3,)), "b": ("F16", ()), "c": ("I64", (1, 1))})
    assert order == ["c", "b", "a"] and len(head) % 8 == 0
    assert json.loads(split(head)[0]) == {
        "c": entry("I64", [1, 1], [0, 8]),
        "b": entry("F16", [], [8, 10]),
        "a": entry("U8", [3], [10, 13]),
    }


@pytest.mark.parametrize("name", ["__metadata__", 1])
def test_what_the_format_cannot_hold_is_not_written(name):
    with pytest.raises(ValueError, match="string"):
        serialise({name: ("U8", ())})


def test_dtype_without_a_code_is_refused():
    assert code_of(np.dtype(">f4")) == "F32"
    for dtype in "c16", "S2", "V2", "u1,u1":
        with pytest.raises(ValueError, match="no type for"):
            code_of(np.dtype(dtype))


def test_dtype_of_less_than_a_byte_is_refused_only_when_it_is_wanted():
    header = parse(spelt('"F6_E2M3"', "[2,2]", "[0,3]"), 3)
    assert math.prod(header.shapes[0]) == 4
    with pytest.raises(ValueError, match="F6_E2M3 values have 6 bits"):
        dtype_of(header.codes[0])


def test_index_gives_the_file_of_each_tensor():
    files = {"a": "m-1.safetensors", "b": "./sub/m..2", "c": "m-1.safetensors"}
    assert parse_index(text(metadata={"total_size": 10**30}, weight_map=files)) == files


@pytest.mark.parametrize(
    "file",
    ["", ".", "..", "../m", "a/../../m", "/m", "a/", ".. /m", "..\\m", "C:m", "s3://b/m", "\0"],
)
def test_index_may_not_leave_its_folder(file):
    with pytest.raises(ValueError, match="not a file in its folder"):
        parse_index(text(weight_map={"a": "fine", "b": file}))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (b"[]", "no weight_map"),
        (b"{}", "no weight_map"),
        (text(weight_map=["a"]), "no weight_map"),
        (text(weight_map={"a": ["m"]}), "no weight_map"),
        (b'{"weight_map":{"a":"m","a":"n"}}', "'a' appears 2 times"),
        (b'{"weight_map":{}} x', "not valid JSON"),
        pytest.param(b"[" * 100_000, "nested more than 32 deep", id="deep"),
    ],
)
def test_bad_index_is_refused_with_its_reason(index, message):
    with pytest.raises(ValueError, match=message):
        parse_index(index)
