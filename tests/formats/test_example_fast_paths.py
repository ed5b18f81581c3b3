"""Records that take the decoder's shortcuts, and near misses that must not."""

import numpy as np
import pytest
from tfrecords import as_lists, entry, example, field, floats, ints, strings, tfrecord, varint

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


@pytest.mark.parametrize("name", ["", "a", "abcdef", "abcdefgh", "abcdefghi", "a" * 17, "b" * 25])
@pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")
def test_any_changed_byte_reads_after_a_like_record_as_it_does_alone(name):
    """Alone, a record goes through the general decoder."""
    schema = fl.Example(
        {name: fl.Feature("int64", default=-1), "x": fl.Feature("float32", default=-1)}
    )
    usual = field(1, entry(name, ints(300)) + entry("z", ints(1)) + entry("x", floats(2)))
    for place in range(len(usual)):
        for bit in (1, 2, 8, 128):
            odd = usual[:place] + bytes([usual[place] ^ bit]) + usual[place + 1 :]
            alone = fl.load(tfrecord([odd]), format=schema, on_error="skip")
            after = fl.load(tfrecord([usual, odd]), format=schema, on_error="skip")
            assert all(after[key][1:].tobytes() == alone[key].tobytes() for key in alone)


def packed(run):
    return example(ids=field(3, field(1, run)))


@pytest.mark.parametrize("after", [0, 5, 40])
@pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")
def test_varint_of_ten_bytes_is_read_and_a_longer_or_cut_one_is_refused_at_any_place(after):
    records, expected = [], []
    for before in range(70):
        head, tail = bytes(range(before)), bytes(after)
        records += [packed(head + b"\xff" + varint(-2) + tail), packed(head + tail + b"\x80")]
        records.append(packed(head + varint(-2) + tail))
        expected.append([*head, -2, *tail])
    schema = fl.Example({"ids": fl.Feature("int64", (None,))})
    assert fl.load(tfrecord(records), format=schema, on_error="skip")["ids"].tolist() == expected


@pytest.mark.parametrize("layout", ["plain", "strided", "narrowed", "bounded"])
def test_integer_lists_reach_any_target_and_touch_nothing_else(layout):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 1 << 30, (200, 37)) >> rng.integers(0, 30, (200, 37))
    data = tfrecord([example(ids=ints(*row)) for row in ids.tolist()])
    whole = np.full((202, 39 if layout == "strided" else 37), -1, "i4" if "nar" in layout else "i8")
    out = whole[1:-1, :37]
    options = {"narrowed": {"convert": "i4"}, "bounded": {"bounds": (0, 1 << 30)}}.get(layout, {})
    fl.load(data, fields="ids", out=out, **options)
    assert np.array_equal(out, ids)
    assert (whole == -1).sum() == whole.size - ids.size


def test_token_outside_the_bounds_names_its_record():
    data = tfrecord([example(a=ints(1, 2), ids=ints(*range(size))) for size in (40, 3, 61, 70)])
    with pytest.raises(fl.CheckError, match="record 2") as caught:
        fl.load(data, bounds={"ids": (0, 59)})
    assert (caught.value.index, caught.value.value) == (103, 60)


def test_batch_that_is_kept_where_it_was_decoded_belongs_to_the_caller():
    ds = fl.open(tfrecord([example(n=ints(i), x=floats(i, -i)) for i in range(50)]))
    first, out = ds[[7, 3]], np.empty(2, "i8")
    for column in first.values():
        assert column.flags.carray
        column += 1
    assert as_lists(ds.take([7, 3], out={"n": out})) == {"n": [7, 3], "x": [[7, -7], [3, -3]]}
    assert out.tolist() == [7, 3]
    assert as_lists(first) == {"n": [8, 4], "x": [[8, -6], [4, -2]]}
