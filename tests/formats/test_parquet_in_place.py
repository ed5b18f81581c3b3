"""Large strings in Parquet are read where they lie, and are the same as pyarrow gives."""

import os
from pathlib import Path

import numpy as np
import pytest
from parquet_pages import literal

import fastload as fl

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def cached_bytes():
    folder = Path(os.environ["FASTLOAD_CACHE"])
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def shuffled(path, field="data", **options):
    """The field from a shuffled epoch, put back in order."""
    with fl.open(path, fields=["id", field], **options) as ds:
        batches = list(ds.batches(16, shuffle=True))
    pairs = [pair for b in batches for pair in zip(b["id"], b[field].tolist(), strict=True)]
    return [value for _, value in sorted(pairs, key=lambda pair: pair[0])]


def write(path, values, kind=None, **options):
    pq.write_table(
        pa.table({"id": range(len(values)), "data": pa.array(values, kind)}), path, **options
    )
    return path


def random_string(rng):
    """Noise, words or one short period, with a length that may span several Snappy blocks."""
    size = int(
        rng.choice([0, 1, 3000, 9000, 65_532, 150_000], p=[0.1, 0.1, 0.35, 0.35, 0.05, 0.05])
    )
    size += int(rng.integers(5)) if size else 0
    kind = rng.integers(3)
    if kind == 0:
        return rng.bytes(size)
    if kind == 1:
        words = rng.integers(97, 123, (50, 7), np.uint8)
        return words[rng.integers(50, size=size // 7 + 1)].tobytes()[:size]
    return (rng.bytes(rng.integers(1, 40)) * size)[:size]


@pytest.mark.parametrize("seed", range(48))
def test_any_layout_of_pages_gives_the_strings_without_a_copy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values = [random_string(rng) for _ in range(60)]
    if rng.integers(2):
        values += [values[k] for k in rng.integers(60, size=30)] + [values[0]] * 20
    has_nulls = rng.integers(2)
    values = [None if has_nulls and rng.random() < 0.3 else each for each in values]
    field = pa.field("data", pa.binary(), nullable=bool(has_nulls or rng.integers(2)))
    column, name = pa.array(values, pa.binary()), "data"
    if rng.integers(2):
        absent = pa.array([each is None and rng.random() < 0.5 for each in values])
        column = pa.StructArray.from_arrays([column], fields=[field], mask=absent)
        field, name = pa.field("outer", column.type), "outer.data"
    table = pa.table([range(len(values)), column], pa.schema([("id", pa.int64()), field]))
    pq.write_table(
        table,
        path := tmp_path / "a.parquet",
        compression=["none", "snappy", "snappy"][seed % 3],
        data_page_version=["1.0", "2.0"][seed % 2],
        use_dictionary=bool(seed // 6 % 4),
        dictionary_pagesize_limit=int(rng.choice([30_000, 1 << 26])),
        data_page_size=int(rng.choice([1, 50_000, 1 << 26])),
        write_batch_size=int(rng.choice([1, 7, 1000])),
        row_group_size=int(rng.choice([11, 1000])),
        write_page_checksum=bool(rng.integers(2)),
        write_page_index=bool(rng.integers(2)),
    )
    expected = [each or b"" for each in pq.read_table(path).flatten()[name].to_pylist()]
    assert shuffled(path, name, fill=0) == expected
    assert cached_bytes() < 40 * len(values) + 500


def documents(count=300):
    rng = np.random.default_rng(0)
    words = np.array(["été", "the", "of", "row", "group", "页", "snappy"])
    return [" ".join(words[rng.integers(7, size=1500)]) for _ in range(count)]


@pytest.mark.slow
def test_documents_from_polars_are_read_in_place(tmp_path):
    texts = documents()
    frame = pytest.importorskip("polars").DataFrame({"id": range(300), "data": texts})
    frame.write_parquet(path := tmp_path / "a.parquet", compression="snappy", row_group_size=120)
    assert shuffled(path) == texts
    assert cached_bytes() < 13_000


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 6])
def test_documents_from_duckdb_are_read_in_place(tmp_path, repeats):
    texts, path = documents(300 // repeats) * repeats, tmp_path / "a.parquet"
    table = pa.table({"id": range(300), "data": texts})
    pytest.importorskip("duckdb").connect().from_arrow(table).write_parquet(str(path))
    assert shuffled(path) == texts
    assert cached_bytes() < 13_000


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd"},
        {"use_dictionary": False, "column_encoding": {"data": "DELTA_LENGTH_BYTE_ARRAY"}},
        {"use_dictionary": False, "column_encoding": {"data": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_other_codecs_and_encodings_are_decoded_into_the_cache(tmp_path, options):
    texts = documents(100)
    assert shuffled(write(tmp_path / "a.parquet", texts, **options)) == texts
    assert cached_bytes() > sum(map(len, texts))


def test_group_whose_snappy_is_not_in_blocks_is_decoded_and_the_others_stay_in_place(tmp_path):
    rng = np.random.default_rng(0)
    values = [rng.bytes(50_000) for _ in range(8)]
    path = write(tmp_path / "a.parquet", values, row_group_size=2, write_statistics=False)
    page = b"".join(len(each).to_bytes(4, "little") + each for each in values[2:4])
    in_blocks = literal(page[:65_536]) + literal(page[65_536:])
    content = path.read_bytes()
    assert in_blocks in content
    path.write_bytes(content.replace(in_blocks, literal(page[:60_000]) + literal(page[60_000:])))
    assert shuffled(path) == pq.read_table(path)["data"].to_pylist() == values
    assert 100_000 < cached_bytes() < 102_000


def test_files_of_different_codecs_are_shuffled_together(tmp_path):
    texts = documents(90)
    for k, codec in enumerate(["snappy", "gzip", "none"]):
        table = pa.table({"id": range(30 * k, 30 * k + 30), "data": texts[30 * k : 30 * k + 30]})
        pq.write_table(table, tmp_path / f"part-{k}.parquet", compression=codec)
    assert shuffled(tmp_path) == texts
    assert cached_bytes() < sum(map(len, texts)) / 2


@pytest.mark.parametrize("codec", ["none", "snappy"])
def test_page_checksum_catches_a_changed_byte(tmp_path, codec):
    values = [np.random.default_rng(k).bytes(5000) for k in range(20)]
    options = {"compression": codec, "write_page_checksum": True, "write_statistics": False}
    path = write(tmp_path / "a.parquet", values, row_group_size=5, **options)
    path.write_bytes(path.read_bytes().replace(values[12][99:120], bytes(21)))
    with pytest.raises(fl.FormatError, match=r"a\.parquet: record 10 .*'data'.*checksum"):
        shuffled(path)


def test_null_that_no_statistics_tell_of_names_its_record(tmp_path):
    texts = documents(40)
    texts[33] = None
    path = write(tmp_path / "a.parquet", texts, row_group_size=10, write_statistics=False)
    with pytest.raises(fl.FormatError, match=r"record 33 .*'data' has a null"):
        shuffled(path)
    assert shuffled(path, fill={"data": "none"})[33] == "none"
    assert shuffled(path, fill=0)[33] == ""


def test_text_in_place_is_checked(tmp_path):
    texts = [letter * 2000 for letter in "abc"]
    path = write(tmp_path / "a.parquet", texts, compression="none", write_statistics=False)
    path.write_bytes(path.read_bytes().replace(b"b" * 2000, b"\xff" * 2000))
    with pytest.raises(fl.FormatError, match=r"record 1 .*'data' is not valid UTF-8"):
        shuffled(path)
    assert shuffled(path, convert={"data": bytes})[1] == b"\xff" * 2000
    assert not fl.verify(path).ok
