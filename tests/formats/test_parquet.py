"""Parquet files, as pyarrow and others write them, through every way of reading."""

import io
import json
import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from faulty_server import FaultyServer
from handmade import peak_memory

import fastload as fl
from fastload._cli import main
from fastload._formats.parquet import decoding

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

COUNT = 900


def columns(count=COUNT):
    rng = np.random.default_rng(0)
    return {
        "id": list(range(count)),
        "flag": [k % 3 == 0 for k in range(count)],
        "score": rng.random(count).tolist(),
        "name": ["é" * (k % 4) + str(k) for k in range(count)],
        "tokens": [list(range(k, k + k % 7)) for k in range(count)],
        "words": [[["a" * j for j in range(i)] for i in range(k % 3)] for k in range(count)],
    }


def write_shards(folder, table, cuts=(0, 250, 250, 600, COUNT), group=40, **options):
    folder.mkdir(exist_ok=True)
    for k in range(len(cuts) - 1):
        path = folder / f"train-{k:05}-of-{len(cuts) - 1:05}.parquet"
        pq.write_table(table[cuts[k] : cuts[k + 1]], path, row_group_size=group, **options)
    return folder


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("parquet"), pa.table(columns()))


@pytest.fixture
def small_pieces(monkeypatch):
    """Row groups of a few rows then behave as those of gigabytes do."""
    monkeypatch.setattr(decoding, "MOST_ROWS", 19)
    monkeypatch.setattr(decoding, "LARGEST_WHOLE", 100)
    monkeypatch.setattr(decoding, "LARGEST_UNSHARED", 100)


def cache_files():
    return [each for each in Path(os.environ["FASTLOAD_CACHE"]).rglob("*") if each.is_file()]


def assert_rows(batch, rows, expected=columns()):  # noqa: B008
    assert {k: v.tolist() for k, v in batch.items()} == {
        name: [expected[name][row] for row in rows] for name in batch
    }


def epoch(batches):
    """The ids, once each batch has been checked against them."""
    ids = []
    for batch in batches:
        assert_rows(batch, batch["id"])
        ids += batch["id"].tolist()
    return ids


def test_load_gives_every_field(shards):
    loaded = fl.load(shards)
    assert list(loaded) == list(columns())
    assert isinstance(loaded["name"], fl.Text)
    assert_rows(loaded, range(COUNT))


@pytest.mark.parametrize(
    "rows", [slice(0), slice(35, 620), slice(None, None, -7), [899, 3, 3, 250, 249], [5]]
)
def test_any_rows_can_be_loaded_or_indexed_without_a_cache(shards, small_pieces, rows):
    expected = np.arange(COUNT)[rows]
    assert_rows(fl.load(shards, rows=rows), expected)
    assert_rows(fl.open(shards)[rows], expected)
    assert not cache_files()


def test_reading_row_by_row_takes_to_the_cache_only_when_it_is_at_random(shards):
    ds = fl.open(shards, fields=["id", "name"])
    assert [ds[k]["id"] for k in range(300)] == list(range(300))
    assert not cache_files()
    for k in np.random.default_rng(0).integers(COUNT, size=30):
        assert ds[k] == {"id": k, "name": columns()["name"][k]}
    assert cache_files()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_ranks_share_every_record_and_only_a_global_shuffle_uses_the_disk(
    shards, small_pieces, shuffle, threads
):
    ds = fl.open(shards, threads=threads)
    options = {"shuffle": shuffle, "world_size": 2, "drop_last": False}
    ids = [k for rank in range(2) for k in epoch(ds.batches(64, rank=rank, **options))]
    assert sorted(ids) == list(range(COUNT))
    assert bool(cache_files()) == (shuffle is True)


@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_state_resumes_in_a_pickled_copy(shards, shuffle):
    ds = fl.open(shards, fields=["id", "tokens"])
    batches = ds.batches(50, shuffle=shuffle, seed=3)
    whole = epoch(ds.batches(50, shuffle=shuffle, seed=3))
    first = epoch(batch for _, batch in zip(range(7), batches, strict=False))
    later = pickle.loads(pickle.dumps(ds)).batches(32, shuffle=shuffle)
    later.load_state_dict(json.loads(json.dumps(batches.state_dict())))
    assert first + epoch(later) == whole


@pytest.fixture
def decoded_groups(monkeypatch):
    """A list that grows each time that a row group is begun."""
    begun, pieces = [], decoding.RowGroup.pieces
    monkeypatch.setattr(decoding.RowGroup, "pieces", lambda *a: begun.append(1) or pieces(*a))
    return begun


@pytest.mark.parametrize(("group", "most_decoded"), [(100, 41), (4000, 17)])
def test_blocks_mix_many_places_and_decode_each_group_once(
    tmp_path, decoded_groups, monkeypatch, group, most_decoded
):
    monkeypatch.setattr(decoding, "MOST_ROWS", 50)
    monkeypatch.setattr("fastload._formats.parquet.table.PIECE_SIZE", 0)
    pq.write_table(pa.table({"id": range(4000)}), path := tmp_path / "a.parquet", group)
    batches = fl.open(path, fields="id").batches(100, shuffle="blocks")
    first = np.concatenate(list(batches))
    assert len(decoded_groups) <= most_decoded
    assert sorted(first) == list(range(4000))
    assert len(set(first[:100] // 100)) >= 12
    assert set(first[:500]) != set(np.concatenate(list(batches))[:500])


def test_order_of_blocks_is_frozen(shards):
    batch = next(iter(fl.open(shards, fields="id").batches(8, shuffle="blocks", seed=1)))
    assert batch.tolist() == [853, 371, 377, 13, 86, 243, 806, 453]


@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_views_work_with_every_shuffle(shards, shuffle):
    ds = fl.open(shards, fields=["id", "name"])
    head, tail = ds.split([0.3, 0.7])
    assert sorted(epoch(fl.concat([tail, head]).batches(70, shuffle=shuffle))) == [*range(COUNT)]
    assert sorted(epoch(tail.batches(70, shuffle=shuffle))) == [*range(270, COUNT)]
    assert bool(cache_files()) == (shuffle is True)
    assert sorted(epoch(ds.shuffled().batches(70, shuffle=shuffle))) == [*range(COUNT)]
    padded = list(ds.batches(128, shuffle=shuffle, pad_last=True))
    assert sorted(k for each in padded for k in each["id"][each["valid"]]) == [*range(COUNT)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_token_lists_pack_as_they_do_from_memory(shards, shuffle):
    stored = fl.open(shards, fields="tokens", convert="int32")
    in_memory = fl.open(fl.load(shards, fields="tokens"), convert="int32")
    ours, theirs = (each.pack(16).batches(9, shuffle=shuffle) for each in (stored, in_memory))
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_equal(list(got.values()), list(expected.values()))


@pytest.mark.parametrize("field", ["id", "tokens"])
def test_value_out_of_bounds_names_its_file_and_record(shards, field):
    options = {"fields": field, "bounds": (0, 898)}
    record = {"id": 299, "tokens": 295}[field]
    reads = [
        lambda: fl.load(shards, **options),
        lambda: fl.load(shards, rows=[1, 600 + record], **options),
        lambda: list(fl.open(shards, **options).select([600 + record]).batches(1, shuffle=True)),
    ]
    for read in reads:
        with pytest.raises(fl.CheckError, match=rf"00003-of-00004\.parquet: record {record}:"):
            read()


def test_load_fills_out_and_heeds_the_limit(shards):
    out = np.zeros((COUNT, 2), np.float32)
    fl.load(shards, fields="id", convert="float32", out=out[:, 1])
    assert out[:, 1].tolist() == list(range(COUNT))
    with pytest.raises(fl.LimitError):
        fl.load(shards, fields="tokens", max_bytes=10_000)


def test_members_of_structs_and_maps_and_names_with_dots_are_told_apart(tmp_path):
    table = pa.table(
        {
            "a.b": [1, 2],
            "a": [{"c": "x", "d": {"e": 3}}, {"c": "y", "d": {"e": 4}}],
            "tags": pa.array([[("k", 5)], []], pa.map_(pa.string(), pa.int8())),
            "turns": [[{"role": "user", "n": 6}], []],
            "box": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
        }
    )
    pq.write_table(table, path := tmp_path / "a.parquet")
    expected = {"a.b": [1, 2], "a.d.e": [3, 4], "tags.value": [[5], []], "turns.n": [[6], []]}
    for name, values in (expected | {"box": [[1, 2], [3, 4]]}).items():
        assert fl.load(path, fields=name).tolist() == values


def test_dense_fields_of_every_width_share_a_record(tmp_path):
    data = {
        "when": np.arange(50).astype("M8[ms]"),
        "day": np.arange(50).astype("M8[D]"),
        "half": np.arange(50, dtype=np.float16),
        "byte": np.arange(50, dtype=np.uint8),
    }
    box = pa.FixedSizeListArray.from_arrays(np.arange(150, dtype=np.int16), 3)
    pq.write_table(pa.table(data | {"box": box}), path := tmp_path / "a.parquet", 20)
    data["box"] = np.arange(150).reshape(50, 3)
    for shuffle in "blocks", True:
        (batch,) = fl.open(path).batches(50, shuffle=shuffle)
        np.testing.assert_equal(batch, {name: each[batch["byte"]] for name, each in data.items()})


def test_columns_are_matched_by_name_and_must_agree(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": ["x"], "c": [1]}), tmp_path / "part-0.parquet")
    pq.write_table(pa.table({"c": ["s"], "b": ["y"], "a": [2]}), tmp_path / "part-1.parquet")
    pq.write_table(pa.table({"c": [3], "a": [3]}), tmp_path / "part-2.parquet")
    loaded = fl.load(tmp_path, fields=["a", "b"], fill={"b": "?"})
    assert (loaded["a"].tolist(), loaded["b"].tolist()) == ([1, 2, 3], ["x", "y", "?"])
    ds = fl.open(tmp_path, fields="b", fill={"b": "?"})
    assert sorted(next(iter(ds.batches(3, shuffle=True)))) == ["?", "x", "y"]
    with pytest.raises(fl.FormatError, match=r"part-2\.parquet.*'b'"):
        fl.open(tmp_path, fields="b")
    with pytest.raises(fl.FormatError, match=r"part-1\.parquet.*c"):
        fl.open(tmp_path, fields="c")


def test_null_is_refused_at_open_with_its_record_unless_it_is_filled(tmp_path):
    table = pa.table({"n": [*range(25), None], "x": [None] + [1.0] * 25})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=10)
    with pytest.raises(fl.FormatError, match=r"a\.parquet: record 25 .*'n' has a null.*fill="):
        fl.open(path)
    assert np.isnan(fl.load(path, fields="x")[0])
    for fill in -1, -2:
        assert min(next(iter(fl.open(path, fill=fill).batches(26, shuffle=True)))["n"]) == fill
    assert fl.verify(path).ok


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_unknown_field_is_named_rather_than_a_null_in_one_that_was_not_chosen(tmp_path, name):
    feather = pytest.importorskip("pyarrow.feather")
    write = pq.write_table if name.endswith("parquet") else feather.write_feather
    write(pa.table({"id": [1, 2], "age": [30, None]}), tmp_path / name)
    with pytest.raises(ValueError, match="names 'year', which is no field: there are 'id', 'age'"):
        fl.open(tmp_path / name, fields=["id", "year"])


@pytest.mark.parametrize("shuffle", [False, "blocks", True])
@pytest.mark.parametrize("width", [3, 4, 9, 23])
def test_many_small_columns_keep_their_rows_together(tmp_path, width, shuffle):
    """Neighbouring columns of four bytes move four at a time, and so do rows."""
    rng, count = np.random.default_rng(width), 1003
    data = {f"c{k}": rng.integers(1 << 20, size=count).astype("i4") for k in range(width)}
    data |= {"id": np.arange(count), "flag": rng.integers(2, size=count).astype("u1")}
    paths = [tmp_path / f"{k}.parquet" for k in range(3)]
    for path, start in zip(paths, range(0, count, 401), strict=True):
        pq.write_table(pa.table(data)[start : start + 401], path, row_group_size=150)
    for fields in None, [name for name in reversed(data) if name != "c1"]:
        ds = fl.open(paths, fields=fields)
        batches = [*ds.batches(67, shuffle=shuffle), ds[rng.integers(count, size=70)]]
        for batch in batches:
            assert list(batch) == (fields or list(data))
            assert all(np.array_equal(batch[k], data[k][batch["id"]]) for k in batch)
        assert sorted(np.concatenate([batch["id"] for batch in batches[:-1]])) == [*range(count)]


@pytest.mark.memory
def test_scattered_rows_of_a_wide_table_take_little_more_than_the_result(tmp_path):
    data = {f"c{k}": np.arange(200_000, dtype="i4") + k for k in range(32)}
    pq.write_table(pa.table(data), path := tmp_path / "a.parquet")
    ds, rows = fl.open(path), np.random.default_rng(0).permutation(200_000)
    next(iter(ds.batches(8, shuffle=True)))
    batch, peak = peak_memory(lambda: ds[rows])
    assert np.array_equal(batch["c31"], rows + 31)
    assert peak < 1.5 * 32 * 4 * len(rows)


def test_file_without_rows_has_typed_fields(tmp_path):
    pq.write_table(pa.table(columns())[:0], path := tmp_path / "a.parquet")
    assert_rows(fl.load(path), [])
    assert list(fl.open(path).batches(4, shuffle="blocks")) == []


@pytest.fixture
def damaged(tmp_path):
    """Its last file has a bad page in the names of records 40 to 79."""
    folder = write_shards(tmp_path / "data", pa.table(columns()))
    path = max(folder.iterdir())
    content = bytearray(path.read_bytes())
    start = pq.read_metadata(path).row_group(1).column(3).dictionary_page_offset
    content[start : start + 30] = b"\xff" * 30
    path.write_bytes(content)
    return folder


@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_damaged_page_names_its_file_field_and_record(damaged, shuffle):
    with pytest.raises(fl.FormatError, match=r"00003-of-00004\.parquet: record 40 .*'name'"):
        list(fl.open(damaged).batches(50, shuffle=shuffle))
    assert len(fl.load(damaged, fields="id")) == COUNT


def test_damaged_row_group_can_be_skipped_and_verify_finds_it(damaged):
    kept = [*range(640), *range(680, COUNT)]
    for shuffle in False, True:
        with pytest.warns(fl.DataLossWarning, match="skipped 40 damaged"):
            ds = fl.open(damaged, on_error="skip")
        assert sorted(epoch(ds.batches(50, shuffle=shuffle))) == kept
    report = fl.verify(damaged)
    assert (report.records, [each.record for each in report.problems]) == (860, [40])


def test_cut_file_is_an_error_or_is_skipped(tmp_path):
    folder = write_shards(tmp_path / "data", pa.table(columns()))
    path = min(folder.iterdir())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(fl.FormatError, match=r"00000-of-00004\.parquet.*truncated"):
        fl.open(folder)
    with pytest.warns(fl.DataLossWarning, match="truncated"):
        assert_rows(fl.load(folder, on_error="skip"), range(250, COUNT))


def test_any_changed_byte_gives_a_result_or_a_format_error():
    table = pa.table(columns(12)).select(["id", "name", "tokens"])
    pq.write_table(table, file := io.BytesIO(), row_group_size=6, store_schema=False)
    content, rng, refused = file.getvalue(), np.random.default_rng(0), 0
    for at in rng.integers(4, len(content), size=80):
        changed = bytearray(content)
        changed[at] ^= 1 << rng.integers(8)
        try:
            assert {len(each) for each in fl.load(changed, max_bytes=1 << 20).values()} == {12}
        except fl.FormatError:
            refused += 1
    assert refused > 8


def test_cache_entry_that_vanishes_is_made_again(shards):
    batches = fl.open(shards).batches(300, shuffle=True)
    epoch(batches)
    for each in cache_files():
        each.unlink()
    assert sorted(epoch(batches)) == list(range(COUNT))


def test_random_reads_work_without_room_in_the_cache(shards, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_BYTES", "0")
    assert sorted(epoch(fl.open(shards).batches(300, shuffle=True))) == list(range(COUNT))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_forked_child_goes_on_reading(shards):
    ds = fl.open(shards)
    batches = iter(ds.batches(100))
    next(batches), ds[3]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            os._exit(int(epoch(batches) != list(range(100, COUNT)) or ds[4]["id"] != 4))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_remote_column_fetches_little_more_than_its_own_bytes(tmp_path, shuffle):
    rng = np.random.default_rng(0)
    data = {"id": range(200), "a": [rng.bytes(3000) for _ in range(200)]}
    data["b"] = [rng.bytes(12_000) for _ in range(200)]
    options = {"compression": "none", "write_statistics": False}
    pq.write_table(pa.table(data), tmp_path / "a.parquet", 50, **options)
    with FaultyServer(tmp_path) as server:
        ds = fl.open(f"{server.url}/a.parquet", fields=["id", "a"])
        assert server.bytes_sent < 30_000
        for batch in ds.batches(50, shuffle=shuffle):
            assert batch["a"].tolist() == [data["a"][k] for k in batch["id"]]
        # Strings in place are fetched once for their index, and again when they are read.
        assert server.bytes_sent < (1_300_000 if shuffle is True else 800_000)


def test_remote_file_of_large_strings_is_fetched_once_for_all_epochs(tmp_path):
    values = [np.random.default_rng(k).bytes(30_000) for k in range(100)]
    pq.write_table(pa.table({"a": values}), tmp_path / "a.parquet", 50, write_statistics=False)
    with FaultyServer(tmp_path) as server:
        batches = fl.open(f"{server.url}/a.parquet", fields="a").batches(25, shuffle=True)
        for _ in range(2):
            assert {each for batch in batches for each in batch} == set(values)
        assert server.bytes_sent < 3_100_000


def test_commands_describe_show_and_convert(shards, tmp_path, capsys):
    assert not main(["info", str(min(shards.iterdir()))])
    assert "tokens" in capsys.readouterr().out
    assert not main(["show", str(min(shards.iterdir()))])
    assert "é1" in capsys.readouterr().out
    assert not main(["convert", str(shards), str(tmp_path / "all.parquet")])
    assert pq.read_table(tmp_path / "all.parquet").to_pydict() == columns()


def test_info_and_show_need_no_fill(tmp_path, capsys):
    table = pa.table({"n": [7, None], "price": pa.array([1, 2], pa.decimal128(5, 2))})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert not main(["info", str(path)])
    assert "price" in capsys.readouterr().out
    assert not main(["show", str(path)])
    assert fl.verify(path).ok


@pytest.mark.slow
def test_dask_reads_a_column(shards):
    pytest.importorskip("dask")
    from fastload.dask import to_array

    assert to_array(fl.open(shards, fields="id")).sum().compute() == sum(range(COUNT))


@pytest.mark.slow
def test_images_as_datasets_writes_them_are_decoded_with_their_classes(tmp_path):
    datasets, pillow = pytest.importorskip("datasets"), pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 40, 3), np.uint8)
    label = datasets.ClassLabel(names=[f"class {k}" for k in range(30)])
    features = datasets.Features({"image": datasets.Image(), "label": label})
    data = {"image": [pillow.fromarray(each) for each in pixels], "label": range(30)}
    datasets.Dataset.from_dict(data, features).to_parquet(path := tmp_path / "train.parquet")
    ds = fl.open(path, convert={"image": fl.Image(40)})
    assert ds.classes == label.names
    for batch in ds.batches(8, shuffle=True):
        np.testing.assert_equal(batch["image"], pixels[batch["label"]].transpose(0, 3, 1, 2))
    assert sum(each.stat().st_size for each in cache_files()) < path.stat().st_size / 50
    assert fl.verify(path, images=True).ok
