"""Pad, from every kind of source and under every view."""

import pickle

import numpy as np
import pytest

import fastload as fl


def ragged(rows, dtype="int64"):
    offsets = np.cumsum([0, *map(len, rows)])
    return fl.Ragged(np.array([value for row in rows for value in row], dtype), offsets)


def random_rows(seed, count, longest):
    rng = np.random.default_rng(seed)
    return [rng.integers(1, 99, n).tolist() for n in rng.integers(0, longest + 1, count)]


def padded(rows, value=0, size=None, multiple=1, side="right"):
    width = size or -(-max(map(len, rows), default=0) // multiple) * multiple
    gaps = [[value] * (width - len(row)) for row in rows]
    pairs = zip(rows, gaps, strict=True)
    return [row[:width] + gap if side == "right" else gap + row[:width] for row, gap in pairs]


def stored(kind, rows, folder):
    """Arguments for `open` or `load` that give one bare column."""
    if kind == "memory":
        return {"source": ragged(rows)}
    if kind == "megatron":
        fl.save(folder / "a", ragged(rows, "int32"), format="megatron")
        return {"source": folder / "a.idx"}
    if kind == "arrow":
        pa = pytest.importorskip("pyarrow")
        table = pa.table({"ids": pa.array(rows, pa.list_(pa.int32()))})
        with pa.ipc.new_stream(str(folder / "a.arrow"), table.schema) as writer:
            writer.write_table(table, max_chunksize=100)
    else:
        fl.save(folder / f"a.{kind}", {"ids": ragged(rows)})
    return {"source": folder / f"a.{kind}", "fields": "ids"}


@pytest.mark.parametrize("kind", ["memory", "megatron", "arrow", "tfrecord", "tfrecord.gz"])
@pytest.mark.parametrize(
    "options", [{}, {"multiple": 8, "side": "left"}, {"size": 200}, {"size": 90, "side": "left"}]
)
def test_rows_are_padded_however_many_are_read(tmp_path, kind, options):
    rows = random_rows(0, 900, 200)
    arguments = stored(kind, rows, tmp_path)
    pad = fl.Pad(-100, convert="int16", truncate=options.get("size") == 90, **options)
    ds = fl.open(**arguments, convert=pad)
    assert ds.schema == (np.dtype("int16"), (options.get("size"),))
    assert ds.lengths().tolist() == [*map(len, rows)]
    for some in [], [5], [7, 3, 7], [*range(899, -1, -1)]:
        assert ds[some].tolist() == padded([rows[i] for i in some], -100, **options)
    if kind != "memory":
        assert fl.load(**arguments, convert=pad).tolist() == padded(rows, -100, **options)
    for shuffle in False, True, "blocks":
        seen = []
        for batch in ds.numbered().batches(32, shuffle=shuffle):
            seen += batch["row"].tolist()
            assert batch["data"].tolist() == padded(
                [rows[i] for i in batch["row"]], -100, **options
            )
        assert sorted(seen) == [*range(900)]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("size", [None, 50])
def test_joined_datasets_are_padded_alike_before_and_after_joining(side, size):
    pad = fl.Pad(7, size=size, multiple=2, side=side, mask="real")
    plain = [fl.open(ragged(random_rows(k, 200, longest))) for k, longest in enumerate([5, 50])]
    for join in fl.concat, lambda each: fl.mix(each, [3, 1], length=150).shuffled():
        before, after = join([each.convert(pad) for each in plain]), join(plain).convert(pad)
        for ds in before, after, pickle.loads(pickle.dumps(before)):
            expected, batches = join(plain).batches(7), ds.batches(7)
            for _ in range(2):
                for rows, batch in zip(expected, batches, strict=True):
                    wanted = padded(rows.tolist(), 7, size, 2, side)
                    ones = [[True] * length for length in rows.lengths]
                    assert batch["data"].tolist() == wanted
                    assert batch["real"].tolist() == padded(ones, False, size, 2, side)


def test_a_large_read_of_a_mix_follows_the_epoch():
    mix = fl.mix([fl.open(ragged(random_rows(k, 2000, 100))) for k in (1, 2)], [1, 1], length=1500)
    plain, dense = mix.batches(1500), mix.convert(fl.Pad()).batches(1500)
    for _ in range(2):
        [rows], [batch] = plain, dense
        assert batch.tolist() == padded(rows.tolist())


def test_datasets_that_are_padded_differently_are_not_joined():
    ds = fl.open(ragged([[1], [2, 3]]))
    with pytest.raises(ValueError, match=r"padded with 1 .* padded with 0"):
        fl.concat([ds.convert(fl.Pad(0)), ds.convert(fl.Pad(1))])
    floats = [ds.convert(fl.Pad(float("nan"), convert="f4")) for _ in range(2)]
    assert np.isnan(fl.concat(floats)[[0, 3]]).tolist() == [[False, True], [False, False]]


def test_fields_are_padded_each_in_its_own_way_beside_others():
    rows = ragged([[1], [2, 3]])
    columns = {"ids": rows, "labels": rows, "raw": rows, "n": np.array([4, 5])}
    pads = {"ids": fl.Pad(mask="attention_mask"), "labels": fl.Pad(-100, size=3)}
    expected = {
        "ids": [[1, 0], [2, 3]],
        "labels": [[1, -100, -100], [2, 3, -100]],
        "raw": [[1], [2, 3]],
        "n": [4, 5],
        "attention_mask": [[True, False], [True, True]],
    }
    for ds in fl.open(columns, convert=pads), fl.open(columns).convert(pads):
        assert {name: column.tolist() for name, column in ds[:].items()} == expected
        for name, values in expected.items():
            assert ds.select_fields(name)[:].tolist() == values
            assert ds.convert({name: "int8"})[:][name].tolist() == values
        assert ds.map(dict, batched=True, ragged=["ids", "attention_mask"])[1]["n"] == 5


def test_the_value_is_not_scaled_and_items_may_have_axes():
    frames = fl.Ragged(np.arange(6, dtype="u1").reshape(3, 2), [0, 1, 3])
    ds = fl.open(frames, convert=fl.Pad(-1, convert=fl.Convert("f4", divide=2)))
    assert ds[:].tolist() == [[[0, 0.5], [-1, -1]], [[1, 1.5], [2, 2.5]]]
    with pytest.raises(ValueError, match="Scale it before"):
        ds.convert(fl.Convert("f4", divide=2))


def test_strings_are_padded_as_bytes():
    assert fl.open(fl.Text(b"abc", [0, 1, 3]), convert=fl.Pad())[:].tolist() == [[97, 0], [98, 99]]


def test_out_needs_a_size_and_may_be_strided(tmp_path):
    arguments = stored("tfrecord", [[1], [2, 3]], tmp_path)
    out = np.zeros((2, 6), "int64")[:, ::2]
    assert fl.load(**arguments, convert=fl.Pad(9, size=3), out=out) is out
    assert out.tolist() == [[1, 9, 9], [2, 3, 9]]
    with pytest.raises(ValueError, match=r"Pad\(size="):
        fl.load(**arguments, convert=fl.Pad(9), out=out)


def test_padding_counts_towards_max_bytes(tmp_path):
    arguments = stored("tfrecord", [[1]] * 100 + [[1] * 1000], tmp_path)
    with pytest.raises(fl.LimitError):
        fl.load(**arguments, convert=fl.Pad(), max_bytes=100_000)


def test_padded_rows_are_saved(tmp_path):
    ds = fl.open(ragged([[1], [2, 3]]))
    fl.save(tmp_path / "a.npy", ds.convert(fl.Pad(size=2)))
    assert np.load(tmp_path / "a.npy").tolist() == [[1, 0], [2, 3]]
    with pytest.raises(ValueError, match=r"Pad.*size"):
        fl.save(tmp_path / "b.tfrecord", ds.convert(fl.Pad(mask="m")))


@pytest.mark.parametrize("kind", ["megatron", "tfrecord"])
def test_a_row_longer_than_size_is_an_error_with_its_row_and_file(tmp_path, kind):
    ds = fl.open(**stored(kind, [[1], [2], [3, 4, 5]], tmp_path), convert=fl.Pad(size=2))
    batches = iter(ds.batches(1))
    assert [next(batches).tolist() for _ in range(2)] == [[[1, 0]], [[2, 0]]]
    with pytest.raises(ValueError, match=r"a\.\w+: record 2.*row 2 has 3 values.*truncate"):
        next(batches)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.convert(fl.Pad(-100)), "doesn't fit uint16"),
        (lambda ds: ds.convert(fl.Pad(np.int64(-100))), "doesn't fit uint16"),
        (lambda ds: ds.convert(fl.Pad(0.5)), "doesn't fit uint16"),
        (lambda ds: ds.convert(fl.Pad(mask="data")), "there is already"),
        (lambda ds: ds.convert(fl.Pad()).convert(fl.Pad()), "one axis of variable length"),
        (lambda ds: ds.convert(fl.Pad()).pack(4), "one axis of variable length"),
        (lambda ds: fl.open(np.zeros((2, 2)), convert=fl.Pad()), "one axis of variable length"),
        (lambda ds: fl.Pad("0"), "must be a number"),
        (lambda ds: fl.Pad(size=10, multiple=8), "no multiple"),
        (lambda ds: fl.Pad(truncate=True), "needs the size"),
        (lambda ds: fl.Pad(side="both"), "side is"),
        (lambda ds: fl.Pad(mask=True), "name of the field"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(fl.open(ragged([[1], [2, 3]], "uint16")))


def test_a_pad_pickles_under_its_public_name():
    pad = fl.Pad(1, size=4, convert="int64")
    assert pickle.loads(pickle.dumps(pad)) == pad
    assert b"fastload._" not in pickle.dumps(pad)
