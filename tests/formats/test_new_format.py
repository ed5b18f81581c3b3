"""A format with only `sniff`, `open`, `write` and a row source of its own gets all the rest."""

import gzip
import json
import pickle

import numpy as np
import pytest
from handmade import write

import fastload as fl
from fastload import _cli
from fastload._core.rows import StoredRows, listed
from fastload._core.schema import Column
from fastload._core.source import Location
from fastload._formats import registry
from fastload._formats.fields import Contents, fields_of
from fastload._formats.format import Fit, Format, Reader

# After the magic, each record is a number of four decimal digits.
MAGIC, WIDTH = b"DIGITS\0\1", 4


class DigitRows(StoredRows):
    def __init__(self, probe):
        self.sources = [probe.seekable()]
        self.columns = {"number": Column(np.dtype("int64"))}
        self.count = (self.sources[0].size - len(MAGIC)) // WIDTH

    def record_size(self):
        return WIDTH

    def location(self, row):
        return Location(self.sources[0], row, len(MAGIC) + WIDTH * row)

    def read(self, rows, targets, places, context):
        rows, places = listed(rows, places)
        places = places + np.arange(len(rows)) if isinstance(places, int) else places
        for row, place in zip(rows.tolist(), places, strict=True):
            text = self.sources[0].read(WIDTH, self.location(row).offset)
            if not text.isdigit():
                raise self.location(row).error("this is no number.")
            for output in self.outputs:
                targets[output.name][place] = int(text)
        return {}


class DigitReader(Reader):
    def open(self, files, request):
        return Contents(fields_of(files.headers(DigitRows)))


def sniff(probe):
    return Fit.CERTAIN if probe.head.startswith(MAGIC) else Fit.NO


def write_digits(file, batches):
    file.write(MAGIC)
    for batch in batches:
        file.write(b"".join(b"%04d" % number for number in batch["number"]))


DIGITS = Format("digits", r"\.digits$", sniff, DigitReader(), write_digits, writes_columns=True)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.FORMATS, DIGITS.name, DIGITS)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "part-0", MAGIC + b"000700081234")
    write(tmp_path / "part-1", gzip.compress(MAGIC + b"00429999"))


def test_files_are_detected_joined_and_loaded():
    assert fl.load("part-*")["number"].tolist() == [7, 8, 1234, 42, 9999]
    assert fl.load("part-*", fields="number", rows=[4, 0]).tolist() == [9999, 7]
    out = np.zeros(5, "int64")
    fl.load("part-*", format="digits", fields="number", out=out)
    assert out.tolist() == [7, 8, 1234, 42, 9999]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_dataset_gives_each_record_once(shuffle):
    with fl.open("part-*", fields="number") as opened:
        ds = pickle.loads(pickle.dumps(opened))
    assert (ds.format, len(ds), ds[3]) == ("digits", 5, 42)
    assert sorted(np.concatenate([*ds.batches(2, shuffle=shuffle)])) == [7, 8, 42, 1234, 9999]


def test_columns_pair_with_those_of_other_formats():
    fl.save("labels.npy", np.arange(5))
    with fl.open({"number": "part-*", "label": "labels.npy"}) as ds:
        assert ds[4] == {"number": 9999, "label": 4}


def test_file_of_another_format_is_not_joined():
    fl.save("other.npy", np.arange(5))
    for paths in (["part-0", "other.npy"], ["other.npy", "part-0"]):
        with pytest.raises(fl.FormatError, match=f"{paths[1]}.*must agree"):
            fl.load(paths)


def test_verify_reads_every_record(tmp_path):
    assert fl.verify("part-*") == fl.Report(5, [])
    write(tmp_path / "part-2", MAGIC + b"0001oops")
    (problem,) = fl.verify("part-*").problems
    assert (problem.path, problem.record, problem.offset) == ("part-2", 1, 12)


def test_info_and_show(capsys):
    assert _cli.main(["info", "--json", "part-1"]) == 0
    facts = json.loads(capsys.readouterr().out)
    facts = facts[0] if isinstance(facts, list) else facts
    assert (facts["format"], facts["compression"], facts["records"]) == ("digits", "gzip", 2)
    assert [field["name"] for field in facts["fields"]] == ["number"]
    assert _cli.main(["show", "part-0"]) == 0
    assert "1234" in capsys.readouterr().out


def test_convert_in_both_directions(tmp_path):
    assert fl.files.convert("part-*", "all.npz") == ("npz", [5])
    with np.load("all.npz") as stored:
        assert stored["number"].tolist() == [7, 8, 1234, 42, 9999]
    fl.files.convert("all.npz", "all.digits")
    assert (tmp_path / "all.digits").read_bytes() == MAGIC + b"00070008123400429999"
