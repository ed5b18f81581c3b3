"""JSON Lines as files: how they are found, cut into records, damaged, and read by the engine."""

import bz2
import gzip
import io
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from json_records import columns_of

import fastload as fl
from fastload import _cli

RECORDS = [
    {
        "id": k,
        "text": f'"é\u2028/\n😀 {k}' * (k % 5),
        "score": k / 4 + 0.125,
        "tokens": list(range(k, k + 1 + k % 7)),
        "meta": {"ok": k % 2 == 0},
        "messages": [{"role": "user", "content": f"{k}?"}] * (k % 3),
    }
    for k in range(60)
]
COLUMNS = columns_of(RECORDS)


def lines(records=RECORDS):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()


def listed(columns):
    return {name: column.tolist() for name, column in columns.items()}


def written(path, data):
    path.write_bytes(data)
    return path


@pytest.fixture
def shards(tmp_path):
    """They differ in every way that doesn't matter."""
    folder = tmp_path / "shards"
    folder.mkdir()
    written(folder / "part-0.json", lines(RECORDS[:30]))
    written(folder / "part-1.json", lines(RECORDS[30:31]))
    written(folder / "part-2.json", json.dumps(RECORDS[31:], indent=2, sort_keys=True).encode())
    return folder


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", lines()),
        ("a.json", lines()[:-1]),
        ("a.bin", b"\xef\xbb\xbf" + lines().replace(b"\n", b"\r\n\r\n")),
        ("a.ndjson", lines(RECORDS[:9]) + b"\xef\xbb\xbf" + lines(RECORDS[9:]) + b" \n" * 9),
        ("a.json.gz", gzip.compress(lines()[:-1])),
        ("a", bz2.compress(lines())),
        ("a.json", json.dumps(RECORDS).encode()),
        ("a.json.gz", gzip.compress(b"\xef\xbb\xbf\n" + json.dumps(RECORDS, indent=4).encode())),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_records_are_found_by_content_however_they_are_laid_out(tmp_path, name, data):
    path = written(tmp_path / name, data)
    assert listed(fl.load(path)) == listed(fl.load(io.BytesIO(data))) == COLUMNS
    with fl.open(path) as ds:
        assert listed(ds[::-1]) == {name: values[::-1] for name, values in COLUMNS.items()}
        assert ds.schema["messages.role"] == (str, (None,))
    assert listed(fl.files.head(path, 2)) == columns_of(RECORDS[:2])
    assert fl.verify(path).ok


@pytest.mark.parametrize("is_array", [False, True])
def test_records_may_be_longer_than_a_read_and_end_anywhere_in_one(tmp_path, is_array):
    texts = ["x" * size for size in (5_000_000, 0, 2_097_000, *range(300), 3_000_000)]
    records = [{"t": text} for text in texts]
    data = json.dumps(records).encode() if is_array else lines(records)[:-1]
    for path in (written(tmp_path / "a", data), written(tmp_path / "b", gzip.compress(data, 1))):
        assert fl.load(path, fields="t", threads=3).tolist() == texts
        assert fl.load(path, fields="t", rows=[-1, 0]).tolist() == [texts[-1], texts[0]]


def test_a_pattern_or_folder_of_json_files_is_joined_by_name(shards):
    written(shards / "part-3.json", b"")
    assert listed(fl.load(shards / "*.json")) == COLUMNS
    written(shards / "dataset_info.json", b'{"description": "none"}')
    assert listed(fl.load(shards)) == COLUMNS


def test_types_come_from_all_the_shards(tmp_path):
    first = written(tmp_path / "0.jsonl", b'{"x": 1, "y": 1}\n')
    second = written(tmp_path / "1.jsonl", b'\n{"y": "s", "x": 0.5}\n')
    assert fl.load([first, second], fields="x").tolist() == [1, 0.5]
    with pytest.raises(fl.FormatError, match=r"1\.jsonl.* line 2: .* on line 1 of .*0\.jsonl"):
        fl.load([first, second])


@pytest.mark.parametrize("step", [1, -1])
def test_a_field_that_a_whole_file_lacks_has_to_be_named_in_fill(tmp_path, step):
    both = written(tmp_path / "both.jsonl", b'{"x": 1, "y": 0.5}\n')
    paths = [both, written(tmp_path / "one.jsonl", b'{"x": 2}\n')][::step]
    for fill in (None, 0):
        with pytest.raises(fl.FormatError, match=r"one\.jsonl: no record .* has field 'y'"):
            fl.load(paths, fill=fill)
    assert fl.load(paths, fill={"y": 7})["y"].tolist() == [0.5, 7][::step]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_ranks_that_resume_get_each_record_once(tmp_path, shuffle, compress):
    paths = [written(tmp_path / f"{k}", compress(lines(RECORDS[k : k + 20]))) for k in (0, 20, 40)]
    found = []
    with fl.open(paths, fields=["id", "text"]) as ds:
        for rank in range(2):
            options = {"shuffle": shuffle, "rank": rank, "world_size": 2, "drop_last": False}
            begun, resumed = ds.batches(5, **options), ds.batches(5, **options)
            found.append(next(iter(begun)))
            resumed.load_state_dict(begun.state_dict())
            found += resumed
    pairs = [pair for batch in found for pair in zip(*listed(batch).values(), strict=True)]
    assert sorted(pairs) == [*enumerate(COLUMNS["text"])]


def test_token_lists_are_converted_and_packed(shards):
    tokens = np.concatenate(COLUMNS["tokens"])
    with fl.open(shards / "*.json", fields=["tokens"], convert="int32") as ds:
        rows = ds.pack(16)[:]["tokens"]
    assert rows.dtype == np.int32
    assert rows.ravel().tolist() == tokens[: len(tokens) // 16 * 16].tolist()


BAD_LINES = {
    b'{"n": 9, "s": "cut': "ends before its JSON does",
    b'{"n": "other type", "new": 1, "s": tru}': "not valid JSON: byte 66 begins 'tru}'",
    b'{"n": 9, "s": "a"}{"n": 9, "s": "a"}': "a line of its own",
    b'{"n": 9, "s": "a"},': "a line of its own",
    b',{"n": 9, "s": "a"}': "has to be a JSON object",
    b'{"n": 9, "s": "\\x"}': "bad escape",
    b'{"n": 9, "s": "\t"}': "control character",
    b'{"n": 9}\r{"n": 9}': "lone CR",
    b"{'n': 9}": "not valid JSON",
    b"[9]": "has to be a JSON object",
    b"\0\0\0\0": "has to be a JSON object",
}


@pytest.mark.parametrize(("line", "problem"), BAD_LINES.items(), ids=range(len(BAD_LINES)))
def test_a_bad_line_is_located_and_skipping_leaves_out_only_that(tmp_path, line, problem):
    data = b'{"n":0,"s":""}\n\n{"n":1,"s":""}\n' + line + b'\n{"n":2,"s":""}\n'
    path = written(tmp_path / "a.jsonl", data)
    for read in (fl.load, fl.open):
        with pytest.raises(fl.FormatError, match=f"line 4: .*{problem}") as error:
            read(path, fields="n")
        assert (error.value.path, error.value.record, error.value.offset) == (str(path), 2, 31)
    for read in (fl.load, fl.open, fl.open):
        with pytest.warns(fl.DataLossWarning, match=f"skipped 1 .*line 4: .*{problem}"):
            found = read(path, on_error="skip")
        found = found if read is fl.load else found[:]
        assert listed(found) == {"n": [0, 1, 2], "s": [""] * 3}
    report = fl.verify(path)
    assert (report.records, [each.offset for each in report.problems]) == (3, [31])


def test_an_array_that_is_cut_anywhere_is_refused():
    data = json.dumps([{"a": "],"}, {"a": '\\"'}], indent=1).encode()
    for end in range(1, len(data)):
        with pytest.raises(fl.FormatError):
            fl.load(data[:end], format="jsonl")
    with pytest.warns(fl.DataLossWarning, match="line 5: .*never closed"):
        assert fl.load(data[:-8], format="jsonl", on_error="skip")["a"].tolist() == ["],"]


def test_a_bad_element_of_an_array_is_left_out_alone():
    data = b'[\n{"a": 1},\n{"a": x},\nnull,\n{"a": 2}\n]'
    with pytest.warns(fl.DataLossWarning, match="skipped 2 .*line 3"):
        assert fl.load(data, on_error="skip")["a"].tolist() == [1, 2]
    with pytest.raises(fl.FormatError, match=r"line 2: .* follows the end of the array"):
        fl.load(b'[{"a": 1}, {"a": 2}]\n[{"a": 3}]')


def test_a_compressed_file_that_is_cut_at_the_end_of_a_line_is_refused():
    with pytest.raises(fl.FormatError, match="truncated"):
        fl.load(gzip.compress(lines()[:-1])[:-6])


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("config.json", b'{\n  "layers": 2\n}\n', "holds no records"),
        ("config.json", b'{"layers": 2}', "holds no records"),
        ("config.jsonl", b'{\n  "layers": 2\n}\n', "indented JSON object"),
        ("labels.json", b'["cat", "dog"]', "holds no records"),
        ("a.jsonl", b"[]", "holds no records"),
        ("a.jsonl", b"", "holds no records"),
        ("a.jsonl", lines().decode().encode("utf-16"), "UTF-16"),
        ("a.jsonl", b'{"error": "Entry not found"}', "download failed"),
        ("a.npy", b'{"status": 404, "title": "no such file"}\n', "JSON|npy"),
    ],
    ids=range(9),
)
def test_json_that_holds_no_records_says_so(tmp_path, name, data, problem):
    with pytest.raises(fl.FormatError, match=problem):
        fl.load(written(tmp_path / name, data))


def test_records_may_start_as_a_server_s_reply_does():
    assert fl.load(b'{"message": "a"}\n{"message": "b"}\n')["message"].tolist() == ["a", "b"]


def test_the_portable_string_scanner_gives_the_same(tmp_path):
    texts = ["é" * k + "x" * j + c + "y" * 40 for k in (0, 5) for j in range(34) for c in '"\\\n!']
    path = written(tmp_path / "a.jsonl", lines([{"t": text} for text in texts]))
    code = "import fastload, json, sys; print(json.dumps(fastload.load(sys.argv[1])['t'].tolist()))"
    environment = os.environ | {"FASTLOAD_SIMD": "portable"}
    output = subprocess.check_output([sys.executable, "-c", code, path], env=environment)
    assert json.loads(output) == texts


def test_saved_columns_are_read_by_json_and_load_again(tmp_path):
    fl.save(tmp_path / "a.jsonl.gz", fl.load(lines()))
    saved = map(json.loads, gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()).splitlines())
    assert columns_of([*saved]) == listed(fl.load(tmp_path / "a.jsonl.gz")) == COLUMNS
    with pytest.raises(ValueError, match="field 'image' is bytes"):
        fl.save(tmp_path / "b.jsonl", {"image": [b"\xff"]})


def test_a_dataset_pickles_with_its_fill(tmp_path):
    path = written(tmp_path / "a.jsonl", b'{"a": 1}\n{"a": null}\n')
    with fl.open(path, fill=7) as ds, pickle.loads(pickle.dumps(ds)) as copy:
        assert listed(copy[:]) == {"a": [1, 7]}


def test_head_fills_nulls_and_reads_no_further_than_it_must():
    assert listed(fl.files.head(b'{"a": 1}\n{}\n{"a": cut', 2, fill=7)) == {"a": [1, 7]}


def test_the_command_line_describes_shows_and_converts(tmp_path, capsys):
    path = str(written(tmp_path / "a.jsonl", lines()))
    assert not _cli.main(["info", path])
    assert "messages.role" in capsys.readouterr().out
    assert not _cli.main(["convert", path, str(tmp_path / "a.tfrecord"), "--fields", "tokens"])
    assert fl.load(tmp_path / "a.tfrecord")["tokens"].tolist() == COLUMNS["tokens"]
    assert not _cli.main(["show", str(written(tmp_path / "b", b'{"a": "seen"}\n{"a": null}'))])
    assert "seen" in capsys.readouterr().out


def by_datasets(datasets, path, as_lines):
    datasets.Dataset.from_list(RECORDS).to_json(path, lines=as_lines)


def by_pandas(pandas, path, as_lines):
    pandas.DataFrame(RECORDS).to_json(path, orient="records", lines=as_lines)


def by_polars(polars, path, as_lines):
    frame = polars.DataFrame(RECORDS)
    (frame.write_ndjson if as_lines else frame.write_json)(path)


def by_duckdb(duckdb, path, as_lines):
    source = written(path.with_name("source.jsonl"), lines())
    duckdb.sql(f"COPY (FROM read_json('{source}')) TO '{path}' (FORMAT json, ARRAY {not as_lines})")


@pytest.mark.slow
@pytest.mark.parametrize("as_lines", [True, False])
@pytest.mark.parametrize("write", [by_datasets, by_pandas, by_polars, by_duckdb])
def test_what_other_libraries_write_is_read(tmp_path, write, as_lines):
    write(pytest.importorskip(write.__name__.removeprefix("by_")), tmp_path / "a.json", as_lines)
    assert listed(fl.load(tmp_path / "a.json")) == COLUMNS
