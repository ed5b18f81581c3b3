import struct

import numpy as np
import pytest
from handmade import flip, string_tensor, varint
from hypothesis import given, settings
from hypothesis import strategies as st

import fastload as fl
from fastload import tf_string

LAYOUTS = ["c_api", "tensor_content", "checkpoint"]
STRINGS = [b"one", b"", b"\0nul\0", *(b"x" * size for size in (127, 128, 300, 16_383, 16_384))]


def table(*offsets):
    return np.array(offsets, np.uint64).tobytes()


def test_one_string_is_an_offset_a_length_and_its_bytes():
    assert tf_string.encode(["Hello, TensorFlow.NET!"]) == bytes(8) + b"\x16Hello, TensorFlow.NET!"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("strings", [STRINGS, [b""], []], ids=["long lengths", "empty", "none"])
def test_each_layout_matches_its_description(layout, strings):
    buffer = string_tensor(strings, layout)
    assert tf_string.encode(strings, layout=layout) == buffer
    decoded = tf_string.decode(buffer, len(strings), layout=layout)
    assert (type(decoded), decoded.tolist()) == (fl.Strings, strings)
    assert tf_string.encode(decoded, layout=layout) == buffer


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(texts=st.lists(st.text(), max_size=8))
def test_text_is_counted_in_utf_8_bytes(layout, texts):
    want = string_tensor([text.encode() for text in texts], layout)
    assert tf_string.encode(texts, layout=layout) == want


@pytest.mark.parametrize("wrap", [bytearray, memoryview, lambda data: np.frombuffer(data, "u1")])
def test_offsets_may_repeat_or_be_out_of_order(wrap):
    buffer = wrap(table(2, 0, 2) + b"\1a\2bc")
    assert tf_string.decode(buffer, 3).tolist() == [b"bc", b"a", b"bc"]


@pytest.mark.parametrize(
    "buffer",
    [
        pytest.param(table(0, 4) + b"\1a\1b", id="offset at the end"),
        pytest.param(table(0, 2**64 - 1) + b"\1a\1b", id="offset that is negative if signed"),
        pytest.param(table(0, 2) + b"\1a\2b", id="string past the end"),
        pytest.param(table(0, 2) + b"\1a" + varint(2**64 - 1), id="length that wraps"),
        pytest.param(table(0, 2) + b"\1a\x80", id="cut length"),
    ],
)
def test_element_out_of_range_keeps_tensorflows_words(buffer):
    with pytest.raises(fl.FormatError, match="Malformed TF_STRING tensor; element 1 out of range"):
        tf_string.decode(buffer, 2)


@pytest.mark.parametrize("count", [1, 2**61])
def test_missing_table_keeps_tensorflows_words(count):
    with pytest.raises(
        fl.FormatError, match="Malformed TF_STRING tensor; too short to hold number"
    ):
        tf_string.decode(b"\5Hello", count)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_strings_must_fill_the_buffer_exactly(layout):
    buffer = string_tensor([b"ab", b"cde"], layout)
    for bad, count in [(buffer[:-1], 2), (buffer + b"f", 2), (buffer, 1), (buffer, 2**61)]:
        with pytest.raises(fl.FormatError):
            tf_string.decode(bad, count, layout=layout)


def test_checkpoint_lengths_are_checked_against_their_checksum():
    with pytest.raises(fl.FormatError, match="checksum"):
        tf_string.decode(flip(string_tensor([b"ab"], "checkpoint"), 1), 1, layout="checkpoint")


def test_bad_arguments_are_value_errors():
    with pytest.raises(ValueError, match="c_api"):
        tf_string.encode([b"a"], layout="proto")
    with pytest.raises(ValueError):
        tf_string.decode(struct.pack("=Qx", 0), -1)


@pytest.mark.tensorflow
def test_tensorflow_parses_our_tensor_content():
    tf = pytest.importorskip("tensorflow")
    proto = tf.make_tensor_proto(STRINGS)
    proto.ClearField("string_val")
    proto.tensor_content = tf_string.encode(STRINGS, layout="tensor_content")
    assert tf.io.parse_tensor(proto.SerializeToString(), tf.string).numpy().tolist() == STRINGS


@pytest.mark.tensorflow
def test_tensorflows_checkpoint_decodes(tmp_path):
    tf = pytest.importorskip("tensorflow")
    tensors = [tf.constant(STRINGS)]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "a"), tensor_names=["s"], shape_and_slices=[""], tensors=tensors
    )
    buffer = (tmp_path / "a.data-00000-of-00001").read_bytes()
    assert tf_string.decode(buffer, len(STRINGS), layout="checkpoint").tolist() == STRINGS
