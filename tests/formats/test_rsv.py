import gc
import struct

import pytest
from handmade import Trickle, assert_mentions, assert_same, patch, rsv, rsv_columns, write

import fastload as fl

CONTENT = rsv(rsv_columns(5))
STRIDE = 4 + 784 + 1


@pytest.mark.parametrize("size", [784, 1, 100])
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("length_counts_label", [True, False])
def test_file_size_tells_what_the_length_counts(tmp_path, size, count, length_counts_label):
    want = rsv_columns(count, size)
    path = write(tmp_path / "a.rsv", rsv(want, length_counts_label=length_counts_label))
    assert_same(fl.load(path), want)


@pytest.mark.parametrize("length_counts_label", [True, False])
def test_stream_of_unknown_size_loads_under_either_length(length_counts_label):
    want = rsv_columns(9)
    stream = Trickle(rsv(want, length_counts_label=length_counts_label))
    assert_same(fl.load(stream, format="rsv"), want)


def test_every_record_keeps_its_own_values_after_all_else_is_freed(tmp_path):
    want = rsv_columns(50)
    path = write(tmp_path / "a.rsv", rsv(want))
    with path.open("rb") as file:
        images = list(fl.load(file)["image"])
    fl.load(write(path, rsv(rsv_columns(50, seed=1))))
    path.unlink()
    gc.collect()
    assert [image.tobytes() for image in images] == [image.tobytes() for image in want["image"]]


def test_length_that_differs_from_the_first_is_an_error():
    offset = 4 + 3 * STRIDE
    with pytest.raises(fl.FormatError) as caught:
        fl.load(patch(CONTENT, offset, struct.pack("<i", 700)), format="rsv")
    assert (caught.value.record, caught.value.offset) == (3, offset)
    assert_mentions(caught.value, "785", "700")


def test_cut_file_names_the_record_that_is_incomplete():
    with pytest.raises(fl.FormatError) as caught:
        fl.load(CONTENT[:-100], format="rsv")
    assert (caught.value.record, caught.value.offset) == (4, 4 + 4 * STRIDE)


@pytest.mark.parametrize("offset", [0, 4], ids=["count", "length"])
@pytest.mark.parametrize("value", [-1, 4, 6, 2**31 - 1])
def test_header_that_disagrees_with_the_size_is_an_error(offset, value):
    with pytest.raises(fl.FormatError):
        fl.load(patch(CONTENT, offset, struct.pack("<i", value)), format="rsv")
