import numpy as np
import pytest
from handmade import FLOATS, INTEGERS, assert_same, noise, random_view

import fastload as fl


def filled(shape, dtype, low, high, **options):
    out = np.zeros(shape, dtype)
    fl.fill_uniform(out, low, high, **options)
    return out


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_values_spread_evenly_from_low_to_below_high(dtype):
    values = filled(20_000, dtype, 10, 20)
    assert values.min() >= 10 and values.max() < 20
    assert np.abs(np.bincount(values.astype(int))[10:] - 2000).max() < 250


@pytest.mark.parametrize("dtype", FLOATS)
def test_rounding_never_reaches_high(dtype):
    one = np.ones((), dtype)
    assert (filled(1000, dtype, 1, float(np.nextafter(one, one + one))) == 1).all()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_whole_range_of_an_integer_type_can_be_asked_for(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    values = filled(1000, dtype, low, high).tolist()
    assert max(values) - min(values) > 0.9 * (high - low)


def test_seed_fixes_the_values_and_defaults_to_zero():
    assert_same(filled(100, "f4", -1, 1), filled(100, "f4", -1, 1, seed=0))
    assert not np.isin(filled(100, "f8", -1, 1), filled(100, "f8", -1, 1, seed=1)).any()


@pytest.mark.parametrize("seed", range(24))
def test_view_gets_the_values_of_a_contiguous_array_and_nothing_else_changes(seed):
    shape, dtype = [(37,), (4, 3, 5), (3, 300, 301)][seed % 3], ["u1", "i8", "f4", "f8"][seed % 4]
    parent_shape, view = random_view(shape, seed)
    parent, want = noise(parent_shape, dtype), noise(parent_shape, dtype)
    view(want)[...] = filled(shape, dtype, 1, 100, seed=seed)
    fl.fill_uniform(view(parent), 1, 100, seed=seed)
    assert_same(parent, want)


def test_rank_0_and_empty_views_are_fine():
    parent = np.zeros(3)
    fl.fill_uniform(parent[1, ...], 1, 2)
    fl.fill_uniform(parent[2:2], 1, 2)
    assert parent.astype(int).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("f4", 1, 1),
        ("f4", 2, 1),
        ("f4", 0, np.inf),
        ("f8", np.nan, 1),
        ("u1", -1, 5),
        ("u1", 0, 257),
    ],
)
def test_range_that_is_empty_or_too_wide_is_refused(dtype, low, high):
    with pytest.raises(ValueError):
        filled(3, dtype, low, high)


def test_read_only_view_is_refused():
    with pytest.raises(ValueError):
        fl.fill_uniform(np.frombuffer(bytes(8), "f4"), 0, 1)
