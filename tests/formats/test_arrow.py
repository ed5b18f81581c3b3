"""Arrow files and streams, against pyarrow's own reading of them."""

import gzip
import os
import pickle
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from handmade import write

import fastload as fl
from fastload._cli import main

pa = pytest.importorskip("pyarrow")
from arrow_tables import as_lists, expected, ipc, random_table  # noqa: E402

TOKENS = pa.table({"ids": [list(range(k, k + k % 7)) for k in range(100)], "id": range(100)})


@pytest.mark.parametrize("seed", range(32))
def test_any_table_reads_as_pyarrow_reads_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 30, nulls=0.2 * (seed % 2))
    options = [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}]
    for k, part in enumerate([table[:11], table[11:]]):
        content = ipc(part, rng.choice(["stream", "file"]), 4, **options[seed // 2 % 4])
        write(tmp_path / f"part-{k}.arrow", content)
    want, rows = expected(table), rng.integers(30, size=20)
    chunks = pa.concat_tables([table[:3], table[3:3], table[3:]])
    for source in tmp_path, chunks:
        assert as_lists(fl.load(source, fill=0)) == want
        ds = fl.open(source, fill=0)
        assert as_lists(ds[rows]) == {name: [want[name][k] for k in rows] for name in want}
        assert as_lists(ds[27:2:-3]) == {name: want[name][27:2:-3] for name in want}
        assert as_lists(ds[:0]) == {name: [] for name in want}


@pytest.mark.parametrize("codec", [None, "lz4"])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_every_order_gives_each_record_once(tmp_path, shuffle, codec):
    path = write(tmp_path / "a.arrow", ipc(TOKENS, rows=9, compression=codec))
    batches = list(fl.open(path, cache_dir=tmp_path / "cache").batches(8, shuffle=shuffle))
    found = [pair for b in batches for pair in zip(*as_lists(b).values(), strict=True)]
    assert sorted(found, key=lambda pair: pair[1]) == list(
        zip(*TOKENS.to_pydict().values(), strict=True)
    )
    copies = [path for path in tmp_path.glob("cache/**/*") if path.is_file()]
    assert bool(copies) == (codec is not None and shuffle is True)


def test_large_reads_are_shared_among_threads():
    values = np.arange(1_800_000)
    table = pa.table({"rows": pa.ListArray.from_arrays(values[::3], values), "x": values[:-3:3]})
    for codec, rows in (None, None), ("lz4", 70_000):
        loaded = fl.load(ipc(table, rows=rows, compression=codec), threads=3)
        assert np.array_equal(loaded["rows"].values, values[:-3])
        assert np.array_equal(loaded["x"], values[:-3:3])


def test_types_become_numpy_types():
    when = datetime(2020, 1, 2, 3)
    table = pa.table(
        {
            "time": pa.array([when, None], pa.timestamp("us", "UTC")),
            "day": [date(1969, 7, 20), None],
            "wait": pa.array([timedelta(seconds=5), None], pa.duration("s")),
            "half": pa.array(np.float16([1.5, 2])),
            "score": [None, 0.5],
            "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 3, 2)),
        }
    )
    loaded = fl.load(ipc(table))
    assert as_lists(loaded) | {"score": None} == {
        "time": [when, None],
        "day": [date(1969, 7, 20), None],
        "wait": [timedelta(seconds=5), None],
        "half": [1.5, 2],
        "score": None,
        "grid": np.arange(12).reshape(2, 3, 2).tolist(),
    }
    assert np.isnan(loaded["score"]).tolist() == [True, False]


def test_another_type_is_an_error_only_if_it_is_selected():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    content = ipc(pa.table({"price": [Decimal("1.5")], "either": union, "none": [None], "id": [7]}))
    assert fl.load(content, fields="id").tolist() == [7]
    with pytest.raises(fl.FormatError, match=r"'price' has the type decimal.*fields="):
        fl.load(content)
    with pytest.raises(ValueError, match="'idd', which is no field: there are 'id'"):
        fl.load(content, fields="idd")
    assert fl.verify(content).ok
    assert list(fl.files.describe(content)["unsupported"]) == ["price", "either", "none"]


@pytest.mark.parametrize("good", [1, True, "a", [1.5], {"x": 1}])
def test_a_null_is_refused_at_open_with_its_place(tmp_path, good):
    write(tmp_path / "a-0.arrow", ipc(pa.table({"v": [good] * 3})))
    write(tmp_path / "a-1.arrow", ipc(pa.table({"v": [good] * 5 + [None]}), rows=2))
    with pytest.raises(fl.FormatError, match=r"a-1.arrow: record 5: field 'v.* null.*fill="):
        fl.open(tmp_path)


def test_fill_goes_by_field_and_into_pickles(tmp_path):
    table = pa.table({"n": [2**62 + 1, None], "m": [{"s": None, "f": None}, {"s": "a", "f": 1.5}]})
    path = write(tmp_path / "a.arrow", ipc(table))
    ds = pickle.loads(pickle.dumps(fl.open(path, fill={"n": -1, "m": 9, "m.s": "né"})))
    assert as_lists(ds[:]) == {"n": [2**62 + 1, -1], "m.s": ["né", "a"], "m.f": [9, 1.5]}
    with pytest.raises(ValueError, match="doesn't fit int64"):
        fl.open(path, fill=0.5)[:]
    with pytest.raises(ValueError, match="fill names 'x'"):
        fl.open(path, fill={"x": 0})


def test_columns_are_matched_across_shards_by_name():
    first = ipc(pa.table({"a": [1], "s": ["x"], "l": [[2]]}))
    second = ipc(pa.table({"l": [[]], "s": pa.array(["y"], pa.large_string()), "a": [2]}))
    assert as_lists(fl.load([first, second])) == {"a": [1, 2], "s": ["x", "y"], "l": [[2], []]}
    third = ipc(pa.table({"s": ["z"]}))
    with pytest.raises(fl.FormatError, match="lacks field 'a'"):
        fl.load([third, first], fill=0)
    loaded = fl.load([third, first], fill={"a": -1, "l": 0})
    assert as_lists(loaded) == {"s": ["z", "x"], "a": [-1, 1], "l": [[], [2]]}
    with pytest.raises(fl.FormatError, match="must agree"):
        fl.load([first, ipc(pa.table({"a": [1.5]}))], fields="a")


def test_each_batch_takes_the_dictionary_before_it():
    words = pa.chunked_array(
        [pa.array(each).dictionary_encode() for each in (["a"], ["a", "b"], ["c"])]
    )
    table = pa.table({"word": words})
    assert fl.load(ipc(table), fields="word").tolist() == ["a", "a", "b", "c"]
    with pytest.raises(fl.FormatError, match="deltas"):
        fl.load(ipc(table, emit_dictionary_deltas=True))


def test_convert_and_bounds_blame_the_record():
    content = ipc(TOKENS, rows=9)
    assert fl.load(content, fields="ids", convert="u1").values.dtype == np.uint8
    for field, record in ("ids", 47), ("id", 51):
        with pytest.raises(fl.CheckError, match=f"record {record}:"):
            fl.load(content, fields=field, bounds=(0, 50))
    out = np.zeros((3, 2), "f4")
    fl.open(content, fields="id", convert="f4").take([50, 3, 99], out=out[:, 1])
    assert out.tolist() == [[0, 50], [0, 3], [0, 99]]


def test_token_lists_are_packed():
    lists = TOKENS["ids"].to_pylist()
    ds = fl.open([ipc(TOKENS[:40], rows=9), ipc(TOKENS[40:], rows=9)], fields="ids")
    assert ds.lengths().tolist() == [*map(len, lists)]
    rows = ds.pack(16)[:]["tokens"]
    assert rows.ravel().tolist() == [k for each in lists for k in each][: rows.size]


def test_text_that_is_not_utf8_is_refused():
    content = ipc(pa.table({"text": ["ok", "fine", "broken"]})).replace(b"broken", b"brok\xffn")
    with pytest.raises(fl.FormatError, match=r"record 2: field 'text' is not valid UTF-8"):
        fl.load(content)
    assert fl.load(content, fields="text", convert=bytes)[2] == b"brok\xffn"
    assert not fl.verify(content).ok


@pytest.mark.parametrize("kind", ["stream", "file"])
def test_a_cut_file_is_refused_or_read_up_to_the_cut(kind):
    content = ipc(TOKENS[:12], kind, rows=4)
    for size in range(1, len(content), 3):
        with pytest.raises(fl.FormatError):
            fl.load(content[:size], format="arrow")
    cut = content[: content.rindex(np.int64([8, 9]).tobytes())]
    with pytest.warns(fl.DataLossWarning):
        assert fl.load(cut, fields="id", on_error="skip").tolist() == [*range(8)]
    report = fl.verify(cut)
    assert (report.records, len(report.problems)) == (8, 1)


def test_joined_streams_are_not_read_as_the_first():
    with pytest.raises(fl.FormatError, match="more bytes follow"):
        fl.load(ipc(TOKENS) * 2)


@pytest.mark.parametrize("seed", range(6))
def test_damage_is_an_error_and_never_a_crash(seed):
    rng = np.random.default_rng(seed)
    codec = "zstd" if seed % 3 == 2 else None
    content = ipc(random_table(rng, 6, 0.2), ["stream", "file"][seed % 2], 3, compression=codec)
    refused = 0
    for _ in range(40):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
        try:
            as_lists(fl.load(damaged, format="arrow", fill=0, max_bytes=1 << 24))
        except fl.FormatError:
            refused += 1
    assert refused


def test_offsets_outside_their_values_are_refused():
    content = ipc(pa.table({"ids": [[1], [2, 3], [4]]}))
    content = content.replace(np.int32([0, 1, 3, 4]).tobytes(), np.int32([0, 1, 3, 5]).tobytes())
    with pytest.raises(fl.FormatError, match=r"record 2: field 'ids' has offsets outside"):
        fl.open(content)[[0, 2]]


@pytest.mark.skipif(os.name == "nt", reason="Windows doesn't let a mapped file shrink")
def test_a_file_that_shrinks_is_an_error(tmp_path):
    path = write(tmp_path / "a.arrow", ipc(pa.table({"x": np.arange(200_000)}), rows=1000))
    ds, rows = fl.open(path, mmap=True), np.arange(0, 200_000, 97)
    assert ds[rows]["x"].tolist() == rows.tolist()
    os.truncate(path, 5000)
    with pytest.raises(fl.FormatError, match=r"a\.arrow"):
        ds[rows]


def test_a_compressed_stream_is_unpacked():
    assert as_lists(fl.load(gzip.compress(ipc(TOKENS)))) == TOKENS.to_pydict()


def test_an_empty_table_has_its_fields():
    empty = ipc(TOKENS[:0])
    assert as_lists(fl.load(empty)) == {"ids": [], "id": []}
    assert fl.open([empty, ipc(TOKENS), empty])[[99, 0]]["id"].tolist() == [99, 0]


def test_what_is_saved_is_loaded_and_read_by_pyarrow(tmp_path):
    columns = fl.load(ipc(random_table(np.random.default_rng(1), 40, 0)))
    columns |= {
        "image": np.arange(240, dtype=">u2").reshape(40, 2, 3),
        "day": np.zeros(40, "M8[D]"),
    }
    ds = fl.open(columns)
    fl.save(tmp_path / "a.arrow", ds.batches(7))
    assert fl.open(tmp_path / "a.arrow").schema == ds.schema
    assert as_lists(fl.load(tmp_path / "a.arrow")) == as_lists(columns)
    assert pa.ipc.open_file((tmp_path / "a.arrow").read_bytes()).read_all().to_pydict() == as_lists(
        columns
    )


def test_save_copies_batches_that_share_memory(tmp_path):
    def batches():
        buffer = np.zeros(2)
        for k in range(3):
            buffer[:] = k
            yield {"x": buffer}

    fl.save(tmp_path / "a.feather", batches())
    assert fl.load(tmp_path / "a.feather", fields="x").tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "data", [np.arange(3), {"x": np.ones(2, complex)}, {"x": np.zeros(2, "M8[h]")}]
)
def test_what_arrow_cannot_hold_is_refused(tmp_path, data):
    with pytest.raises(ValueError, match="hold"):
        fl.save(tmp_path / "a.arrow", data)
    assert not list(tmp_path.iterdir())


def test_the_command_line_reads_it(tmp_path, capsys):
    table = pa.table({"text": ["a\x1b[2J", "b"], "n": [1, None], "price": [Decimal(1), None]})
    path, copy = str(write(tmp_path / "a.arrow", ipc(table))), str(tmp_path / "b.arrow")
    assert [main([command, path]) for command in ("info", "show", "verify")] == [0, 0, 0]
    printed = capsys.readouterr().out
    assert all(word in printed for word in ["str", "decimal", "are null"])
    assert "\x1b" not in printed
    assert main(["convert", path, copy, "--fields", "n", "--fill", "-1"]) == 0
    assert fl.load(copy, fields="n").tolist() == [1, -1]
