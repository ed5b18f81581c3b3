import pickle

import numpy as np
import pytest
from handmade import assert_same

import fastload as fl

NUMBERS = [[1, 2, 3], [], [4], [5, 6]]
WORDS = [b"a\0", b"", b"\0\xff", b"last"]


def offsets(rows):
    return np.cumsum([0, *map(len, rows)], dtype=np.int64)


def ragged(rows):
    return fl.Ragged(np.array([value for row in rows for value in row], "i4"), offsets(rows))


def strings(rows):
    return fl.Strings(np.frombuffer(b"".join(rows), "u1"), offsets(rows))


def nested(rows, inner):
    return fl.Ragged(inner([item for row in rows for item in row]), offsets(rows))


@pytest.fixture(params=["numbers", "strings", "ragged of ragged", "ragged of strings", "points"])
def pair(request):
    """A column of four rows, and the same rows as lists."""
    if request.param == "numbers":
        return ragged(NUMBERS), NUMBERS
    if request.param == "strings":
        return strings(WORDS), WORDS
    if request.param == "points":
        rows = [[[0, 1]], [], [[2, 3], [4, 5]], [[6, 7]]]
        return nested(rows, np.array), rows
    inner, items = (strings, WORDS) if "strings" in request.param else (ragged, NUMBERS)
    rows = [items[:2], [], items[2:3], items[3:]]
    return nested(rows, inner), rows


def test_len_lengths_and_tolist(pair):
    column, rows = pair
    assert (len(column), column.tolist()) == (4, rows)
    assert_same(column.lengths, np.int64([len(row) for row in rows]))


@pytest.mark.parametrize("index", [0, 1, -1, np.int32(2)])
def test_integer_gives_one_row(pair, index):
    column, rows = pair
    row = column[index]
    assert (row if isinstance(column, fl.Strings) else row.tolist()) == rows[index]


@pytest.mark.parametrize(
    "index",
    [np.s_[1:], np.s_[::2], np.s_[::-1], np.s_[3:1], np.s_[:99], [3, 0, -1, 1], np.uint8([2]), []],
    ids=str,
)
def test_slice_or_array_gives_a_column_whose_offsets_start_at_zero(pair, index):
    column, rows = pair
    want = [rows[i] for i in np.arange(4)[index]]
    assert type(column[index]) is type(column)
    assert column[index].tolist() == want
    assert_same(column[index].offsets, offsets(want))


@pytest.mark.parametrize("index", [4, -5, [0, 4], [-5]], ids=str)
def test_row_out_of_range_is_an_index_error(pair, index):
    with pytest.raises(IndexError):
        pair[0][index]


def test_column_pickles(pair):
    column, rows = pair
    copy = pickle.loads(pickle.dumps(column))
    assert (type(copy), copy.tolist()) == (type(column), rows)


def test_arrow_array_has_the_same_rows(pair):
    pytest.importorskip("pyarrow")
    column, rows = pair
    assert column.to_arrow().to_pylist() == rows


@pytest.mark.parametrize("column", [ragged(NUMBERS), strings(WORDS)], ids=["numbers", "strings"])
def test_arrow_array_shares_the_memory(column):
    pytest.importorskip("pyarrow")
    addresses = {buffer.address for buffer in column.to_arrow().buffers() if buffer}
    assert {column.values.ctypes.data, column.offsets.ctypes.data} <= addresses


def test_strings_are_a_ragged_whose_rows_are_bytes():
    assert isinstance(strings(WORDS), fl.Ragged)
    assert [type(row) for row in strings(WORDS)] == [bytes] * 4


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, [[1, 2, 3], [0, 0, 0], [4, 0, 0], [5, 6, 0]]),
        ({"fill": -1, "length": 2}, [[1, 2], [-1, -1], [4, -1], [5, 6]]),
        ({"length": 4}, [[1, 2, 3, 0], [0, 0, 0, 0], [4, 0, 0, 0], [5, 6, 0, 0]]),
        ({"length": 0}, [[], [], [], []]),
    ],
)
def test_padded_fills_short_rows_and_cuts_long_ones(options, want):
    assert_same(ragged(NUMBERS).padded(**options), np.int32(want))


def test_padded_keeps_inner_axes_and_takes_no_rows():
    points = fl.Ragged(np.ones((1, 2), "f4"), np.int64([0, 0, 1]))
    assert_same(points.padded(), np.float32([[[0, 0]], [[1, 1]]]))
    assert ragged([]).padded().shape == (0, 0)


@pytest.mark.parametrize("bad", [[], [1, 3], [0, 2, 1, 3], [0, 4], [[0, 3]], [0, 1.5, 3]], ids=str)
def test_offsets_that_do_not_describe_the_values_are_refused(bad):
    with pytest.raises(ValueError):
        fl.Ragged(np.arange(3), np.array(bad))
