"""`Strings == text` and `!=`, as used to filter a dataset."""

from itertools import accumulate, product

import numpy as np
import pytest

import fastload as fl

WORDS = [bytes(word) for size in range(4) for word in product(b"\0u\xff", repeat=size)]


def strings(words):
    return fl.Strings(b"".join(words), [0, *accumulate(map(len, words))])


@pytest.mark.parametrize("words", [WORDS, [], [b"", b""]], ids=len)
def test_comparison_agrees_with_that_of_bytes(words):
    column = strings(words)
    for text in [*WORDS, b"longer than any", bytearray(b"u")]:
        assert (column == text).dtype == bool
        assert (column == text).tolist() == [word == text for word in words]
        assert (text != column).tolist() == [word != text for word in words]


def test_str_is_compared_as_utf8():
    assert (strings([b"\xc3\xa9", b"\xe9"]) == "é").tolist() == [True, False]


def test_values_need_not_be_contiguous():
    column = fl.Strings(np.frombuffer(b"u-s-d-e-", "u1")[::2], [0, 2, 4])
    assert (column == b"de").tolist() == [False, True]


def test_offsets_that_were_changed_are_refused():
    column = strings([b"us", b"de"])
    column.offsets[1:] = [1000, 1002]
    with pytest.raises(ValueError, match="offsets"):
        assert column == b"us"


def test_anything_else_is_compared_and_hashed_by_identity():
    one, other = strings([b"us"]), strings([b"us"])
    assert [one == one, one == other, one != other, one == 1] == [True, False, True, False]
    assert {one: 1, other: 2}[one] == 1
