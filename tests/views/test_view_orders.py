"""The orders of `shuffled` and `mix`. Saved state relies on them, so they can never change."""

from fractions import Fraction
from math import floor, log2

import numpy as np
import pytest

import fastload as fl

WORD = 2**64


def row_numbers(count, name="row"):
    """A dataset of any length that takes no memory, and whose field `name` counts its rows."""
    return fl.open(np.broadcast_to(np.uint8(0), (count,))).numbered(name)


def scramble(x):
    x = (x + 0x9E3779B97F4A7C15) % WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def plain_permutation(row, count, *key):
    state, keys = scramble(count), []
    for word in key:
        state = scramble(state ^ word)
    for _ in range(8):
        keys.append(state := scramble(state))
    bits = max(12, (count - 1).bit_length())
    lows, highs = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    while True:
        high, low = divmod(row, lows)
        for first, second in zip(keys[::2], keys[1::2], strict=True):
            high = (high + scramble(first ^ low)) % highs
            low = (low + scramble(second ^ high)) % lows
        if (row := high * lows + low) < count:
            return row


def plain_draw(position, weights):
    """A position's source, and the number of records that the source has given before."""
    if len(weights) == 1:
        return 0, position
    middle = len(weights) // 2
    share = min(round(Fraction(sum(weights[:middle]), sum(weights)) * WORD), WORD - 1)
    before, after = ((n * share + WORD // 2) // WORD for n in (position, position + 1))
    if after > before:
        return plain_draw(before, weights[:middle])
    source, drawn = plain_draw(position - before, weights[middle:])
    return middle + source, drawn


def mix_of(counts, weights, **options):
    """Its field "row" counts the sources' records end to end."""
    return fl.mix(row_numbers(sum(counts)).split(counts), weights, **options)


def test_golden_shuffled_orders():
    assert row_numbers(10).shuffled()[:]["row"].tolist() == [6, 8, 1, 7, 2, 4, 9, 0, 3, 5]
    assert row_numbers(10**12).shuffled(2**64 - 1)[[0, 2**32, -1]]["row"].tolist() == [
        16258509728,
        594150488575,
        989348261,
    ]


def test_golden_mixtures():
    small = mix_of([3, 4, 5], [0.5, 0.3, 0.2], length=14, seed=3)
    assert small[:]["row"].tolist() == [2, 4, 1, 10, 0, 5, 1, 11, 2, 3, 0, 6, 2, 7]
    huge = mix_of([10**10, 7, 10**6], [1, 2, 4], length=2**62)
    assert huge[[0, 2**32, 10**15, -1]]["row"].tolist() == [
        10000986939,
        10000297778,
        10000761441,
        8063375166,
    ]


@pytest.mark.parametrize("count", [1, 50, 4097, 2**32 + 5, 2**62])
def test_shuffled_is_the_plain_permutation(count):
    rows = np.random.default_rng(0).integers(count, size=3).tolist()
    expected = [plain_permutation(row, count, int.from_bytes(b"shuffled"), 9) for row in rows]
    assert row_numbers(count).shuffled(9)[rows]["row"].tolist() == expected


def test_shuffled_is_unrelated_to_the_order_of_batches():
    ds = fl.open(np.arange(5000))
    order = ds.shuffled(4)[:]
    assert sorted(order) == list(range(5000))
    for other in (next(iter(ds.batches(5000, shuffle=True, seed=4))), ds.shuffled(5)[:], ds[:]):
        assert (order == other).sum() < 10
        assert abs(np.corrcoef(order, other)[0, 1]) < 0.06


@pytest.mark.parametrize("seed", range(8))
def test_mix_is_the_plain_tree_at_any_position(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([900, 5000, 2**33], size=rng.integers(1, 12)).tolist()
    weights = [int(rng.integers(1, 9)) * 10 ** int(rng.choice([0, 0, 1, 25])) for _ in counts]
    positions = [int(rng.integers(2**bits - 1)) for bits in (4, 20, 33, 40, 63) for _ in range(4)]
    in_order, keyed = [], []
    for position in positions:
        k, drawn = plain_draw(position, weights)
        number, row = divmod(drawn, counts[k])
        key = (int.from_bytes(b"mix"), seed, k, number)
        in_order.append(sum(counts[:k]) + row)
        keyed.append(sum(counts[:k]) + plain_permutation(row, counts[k], *key))
    for shuffle, expected in [(False, in_order), (True, keyed)]:
        mixed = mix_of(counts, weights, length=2**63 - 1, shuffle=shuffle, seed=seed)
        assert mixed[positions]["row"].tolist() == expected


@pytest.mark.parametrize("size", [1, 2, 3, 5, 16, 33, 200])
def test_every_prefix_is_near_its_exact_shares(size):
    rng = np.random.default_rng(size)
    for weights in (rng.random(size), 10.0 ** rng.integers(-30, 1, size), np.ones(size)):
        sources = mix_of([1] * size, weights, length=3000, shuffle=False)[:]["row"]
        given = np.cumsum(sources[:, None] == np.arange(size), axis=0)
        exact = np.arange(1, 3001)[:, None] * weights / weights.sum()
        assert abs(given - exact).max() <= 1 + log2(size)


def test_shares_hold_far_into_a_mixture():
    weights, each = [3, 5, 7, 11, 13], 2**60
    mixed = mix_of([each] * 5, weights, length=2**61, shuffle=False)
    for position in [*range(2**32, 2**32 + 20), *range(2**61 - 20, 2**61)]:
        k, drawn = divmod(int(mixed[position]["row"]), each)
        assert abs(drawn - floor(Fraction(position * weights[k], 39))) <= 1 + log2(5)


def test_each_pass_gives_every_record_once_in_a_new_order():
    rows = mix_of([40, 40], [1, 1], length=320)[:]["row"]
    passes = np.concatenate([rows[rows < 40], rows[rows >= 40] - 40]).reshape(8, 40)
    assert (np.sort(passes) == np.arange(40)).all()
    assert len(np.unique(passes, axis=0)) == 8


def test_greater_length_and_scaled_weights_give_the_same_sequence():
    short = mix_of([30, 50], [0.7, 0.3])[:]["row"]
    assert len(short) == 80
    for weights in ([7, 3], np.float32([0.7, 0.3]), (Fraction(7, 9), Fraction(1, 3))):
        assert (mix_of([30, 50], weights, length=10**12)[:80]["row"] == short).all()


def test_sources_with_a_weight_of_zero_are_as_if_absent():
    with_zeros = mix_of([0, 30, 50, 9], [0, 2, 1, 0], length=200)
    assert (with_zeros[:]["row"] == mix_of([30, 50], [2, 1], length=200)[:]["row"]).all()
