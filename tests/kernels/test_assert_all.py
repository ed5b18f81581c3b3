import numpy as np
import pytest
from handmade import FLOATS, NUMBERS, peak_memory, random_view

import fastload as fl


def failure(*arguments):
    with pytest.raises(fl.CheckError) as caught:
        fl.assert_all(*arguments)
    return caught.value


@pytest.mark.parametrize("dtype", [*NUMBERS, "g"])
@pytest.mark.parametrize("order", "<>")
def test_first_zero_is_found_wherever_it_lies(dtype, order):
    assert fl.assert_all(np.ones(1000, order + dtype)) is None
    for index in (0, 7, 63, 64, 998):
        array = np.ones(1000, order + dtype)
        array[[index, 999]] = 0
        error = failure(array)
        assert (error.index, error.value) == (index, 0)


def test_message_gives_the_element_its_value_and_the_callers_words():
    array = np.arange(10) - 7
    first_line = "Assert failed for element 7 in tensor, value: 0"
    assert str(failure(array)) == first_line
    assert str(failure(array, "100% {bad}")) == f"{first_line}\nError message: 100% {{bad}}"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", "<>")
def test_negative_zero_fails_but_nan_and_tiny_values_pass(dtype, order):
    values = [np.nan, np.inf, -1, np.finfo(dtype).smallest_subnormal, -0.0]
    assert failure(np.array(values, order + dtype)).index == 4


def test_integers_with_zero_bytes_pass():
    assert fl.assert_all(np.int64([256, 2**32, -(2**63)])) is None


@pytest.mark.parametrize("shape", [(0,), (3, 0, 2)])
def test_empty_array_passes(shape):
    assert fl.assert_all(np.zeros(shape)) is None


def test_rank_0_and_read_only_arrays_are_checked():
    assert failure(np.array(0)).index == 0
    assert failure(np.broadcast_to([[1], [0]], (2, 5))).index == 5


@pytest.mark.parametrize("seed", range(20))
def test_view_is_searched_in_its_own_c_order_and_its_parent_is_not(seed):
    parent_shape, view = random_view((4, 3, 5), seed)
    array = view(np.zeros(parent_shape, "i2"))
    array[...] = 1
    assert fl.assert_all(array) is None
    zeros = np.random.default_rng(seed).choice(array.size, 3)
    array.flat[zeros] = 0
    assert failure(array).index == zeros.min()


def test_search_stops_at_the_first_failure():
    assert failure(np.broadcast_to(np.uint8([1, 1, 0]), (2**29, 3))).index == 2


def test_no_temporary_is_made():
    array = np.ones((2000, 4000), ">i2").T[::-1]
    assert peak_memory(lambda: fl.assert_all(array))[1] < array.size / 8


@pytest.mark.parametrize("dtype", ["U1", "O"])
def test_array_that_is_not_numeric_is_refused(dtype):
    with pytest.raises(ValueError):
        fl.assert_all(np.ones(2, dtype))
