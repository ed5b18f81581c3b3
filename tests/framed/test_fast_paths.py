"""Records that take the decoder's shortcuts, and near misses that must not."""

import numpy as np
import pytest
from tfrecords import as_lists, entry, example, field, floats, ints, strings, tfrecord

import fastload as fl


def table(rows):
    return tfrecord([field(1, b"".join(entry(key, value) for key, value in row)) for row in rows])


@pytest.mark.parametrize("size", [*range(1, 26), 100])
def test_keys_that_differ_in_one_byte_are_told_apart_when_their_order_changes(size):
    for place in range(size):
        a, b = "k" * size, "k" * place + "x" + "k" * (size - place - 1)
        rows = [[(a, ints(i)), (b, ints(-i))][:: -1 if i == 3 else 1] for i in range(6)]
        assert as_lists(fl.load(table(rows))) == {a: [*range(6)], b: [*range(0, -6, -1)]}


def test_scalars_of_every_varint_length_are_exact():
    values = [
        0,
        0,
        *(sign * (2**bits - less) for bits in range(63) for less in (0, 1) for sign in (1, -1)),
    ]
    rows = [[("n", ints(value)), ("x", floats(0.5))] for value in values]
    assert fl.load(table(rows), fields="n").tolist() == values


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ([("a", ints(7))], (7, -1)),
        ([("a", ints(7)), ("b", floats(2)), ("a", ints(8))], (8, 2)),
        ([("a", ints(7, packed=False)), ("b", floats(2, packed=False))], (7, 2)),
        ([("a", ints(7)), ("z", strings(b"?")), ("b", floats(2))], (7, 2)),
        ([("a", ints(7, 7)), ("b", floats(2))], None),
        ([("a", ints(7)), ("b", floats(2, 2))], None),
        ([("a", floats(7)), ("b", floats(2))], None),
        ([("a", ints()), ("b", floats(2))], None),
    ],
)
@pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")
def test_odd_record_amid_regular_ones_gets_the_general_rules(odd, expected):
    usual = [[("a", ints(i)), ("b", floats(i))] for i in range(5)]
    schema = fl.Example({"a": fl.Feature("int64"), "b": fl.Feature("float32", default=-1)})
    got = fl.load(table([*usual, odd, *usual]), format=schema, on_error="skip")
    pairs = [(i, i) for i in range(5)]
    assert list(zip(got["a"], got["b"], strict=True)) == pairs + [expected] * bool(expected) + pairs


@pytest.mark.parametrize("bits", [7, 14, 17, 28, 29, 56, 64])
def test_long_runs_of_varints_are_exact(bits):
    rng = np.random.default_rng(bits)
    rows = []
    for length in range(0, 120, 3):
        values = rng.integers(0, 2**64, length, dtype="u8")
        rows.append((values >> rng.integers(64 - bits, 64, length, dtype="u8")).view("i8").tolist())
    assert fl.load(tfrecord([example(ids=ints(*row)) for row in rows]))["ids"].tolist() == rows


@pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")
def test_bytes_that_are_placed_directly_survive_a_refused_neighbour():
    schema = fl.Example({"s": fl.Feature(bytes), "r": fl.Feature("<u2", (2,), raw=True)})
    records = [
        example(s=strings(b"one"), r=strings(b"\1\0\2\0")),
        example(s=strings(b"lost"), r=strings(b"\1")),
        example(s=strings(b"x", b"y"), r=strings(bytes(4))),
        example(s=floats(1), r=strings(bytes(4))),
        example(s=strings(b""), r=strings(b"\3\0\4\0")),
    ]
    got = fl.load(tfrecord(records), format=schema, on_error="skip")
    assert as_lists(got) == {"s": [b"one", b""], "r": [[1, 2], [3, 4]]}
