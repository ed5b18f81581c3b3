import numpy as np
import pytest
from handmade import FLOATS, INTEGERS, assert_mentions, assert_same, cifar, npy, sample, write

import fastload as fl

CIFAR = sample("cifar10")


def failure(source, **options):
    with pytest.raises(fl.CheckError) as caught:
        fl.load(source, **options)
    return caught.value.index, caught.value.value


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
@pytest.mark.parametrize("order", "<>")
def test_bounds_are_inclusive_and_the_first_value_outside_is_reported(dtype, order):
    values = np.resize([3, 9, 5], (6, 37)).astype(order + dtype)
    assert_same(fl.load(npy(values), bounds=(3, 9)), values)
    values.flat[[100, 101]] = 10, 2
    assert failure(npy(values), bounds=(3, 9)) == (100, 10)
    assert failure(npy(values), bounds=(3, 10)) == (101, 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_fails_even_infinite_bounds(dtype):
    index, value = failure(npy(np.array([np.inf, np.nan], dtype)), bounds=(-np.inf, np.inf))
    assert index == 1 and np.isnan(value)


@pytest.mark.parametrize(
    ("dtype", "inside", "outside", "bounds"),
    [
        ("i8", 2**62, 2**62 + 1, (0, 2**62)),
        ("u8", 2**64 - 2, 2**64 - 1, (-1, 2**64 - 2)),
        ("u1", 255, 0, (0.5, 1000)),
        ("i1", -128, 3, (-np.inf, 2.5)),
    ],
)
def test_bounds_are_compared_exactly_whatever_their_type(dtype, inside, outside, bounds):
    assert failure(npy(np.array([inside, outside], dtype)), bounds=bounds) == (1, outside)


def test_bounds_that_no_value_of_the_dtype_meets_fail_at_once():
    assert failure(npy(np.uint8([255, 44])), bounds=(300, 400)) == (0, 255)


def test_stored_values_are_checked_and_not_converted_ones():
    content, convert = npy(np.uint8([0, 255])), fl.Convert("f4", divide=255)
    assert failure(content, bounds=(0, 1), convert=convert) == (1, 255)
    assert fl.load(content, bounds=(0, 255), convert=convert).tolist() == [0, 1]


def test_dict_checks_the_fields_it_names_and_the_message_says_which():
    assert_same(fl.load(CIFAR.content, bounds={"label": (0, 9)}), CIFAR.data)
    content = cifar(CIFAR.data | {"label": np.uint8([0] * 11 + [77])})
    with pytest.raises(fl.CheckError) as caught:
        fl.load(content, format="cifar10", bounds={"label": (0, 9)})
    assert_mentions(caught.value, "label", "11", "77")


@pytest.mark.parametrize("order", "CF")
def test_index_is_flat_and_first_in_the_result(tmp_path, order):
    values = np.zeros((4, 5), "i4")
    values[1, 3], values[2, 0] = 7, 8
    path = write(tmp_path / "a.npy", npy(values.copy(order)))
    clean = write(tmp_path / "b.npy", npy(np.zeros_like(values)))
    assert failure(path, bounds=(0, 1)) == (8, 7)
    assert failure(path, bounds=(0, 1), rows=[3, 2, 1]) == (5, 8)
    assert failure([clean, path], bounds=(0, 1)) == (28, 7)
    assert failure(path, bounds=(0, 1), out=np.zeros((5, 4), "i4").T[::-1]) == (8, 7)


@pytest.mark.parametrize(
    "bounds",
    [{"label": (9, 0)}, {"label": (0,)}, {"label": (0, np.nan)}, {"lable": (0, 9)}],
    ids=str,
)
def test_malformed_bounds_are_refused(bounds):
    with pytest.raises(ValueError):
        fl.load(CIFAR.content, bounds=bounds)
