"""`Text`, and `convert=str`."""

import pickle

import numpy as np
import pytest

import fastload as fl

WORDS = ["tea", "", "café", "a\0b", "日本語" * 9, "\U0001f600"]


def strings(items):
    return fl.Strings(b"".join(items), np.cumsum([0, *map(len, items)]))


def text(words):
    encoded = strings([word.encode() for word in words])
    return fl.Text(encoded.values, encoded.offsets)


def test_rows_are_str_however_they_are_reached():
    column = text(WORDS)
    assert column.tolist() == list(column) == WORDS
    assert column[[5, 2]].tolist() == [WORDS[5], WORDS[2]]
    assert pickle.loads(pickle.dumps(column))[1:].tolist() == WORDS[1:]
    assert (column == "café").tolist() == [word == "café" for word in WORDS]


def test_a_dataset_keeps_text_at_any_depth():
    ds = fl.open({"nested": fl.Ragged(text(WORDS), [0, 2, 6]), "flat": text(WORDS[:2])})
    assert ds.schema == {"nested": (str, (None,)), "flat": (str, ())}
    assert ds[[1, 0]]["nested"].tolist() == [WORDS[2:], WORDS[:2]]
    assert fl.open(text(WORDS), convert=bytes)[2] == "café".encode()


def test_text_becomes_arrow_strings():
    pa = pytest.importorskip("pyarrow")
    assert text(WORDS).to_arrow() == pa.array(WORDS, pa.large_string())


def test_just_the_bytes_that_python_decodes_are_text():
    rng = np.random.default_rng(0)
    edges = [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5]
    for _ in range(3000):
        data = b"x" * rng.integers(20) + bytes(rng.choice(edges, rng.integers(1, 5)).tolist())
        if data.decode(errors="ignore").encode() == data:
            assert fl.Text(data, [0, len(data)])[0] == data.decode()
        else:
            with pytest.raises(ValueError, match="UTF-8"):
                fl.Text(data, [0, len(data)])


def test_converting_to_str_checks_each_record(tmp_path):
    path = tmp_path / "words.tfrecord"
    fl.save(path, {"word": strings([b"ok", "é".encode(), b"\xc3", b"\xa9"])})
    assert fl.load(path, fields="word", rows=[1, 0], convert=str).tolist() == ["é", "ok"]
    with pytest.raises(fl.FormatError, match=r"words.tfrecord: record 2.*'word'.*UTF-8"):
        fl.load(path, convert={"word": str})
    with pytest.raises(ValueError, match="works on strings"):
        fl.open(np.arange(3), convert=str)


def test_a_dotted_prefix_selects_its_fields():
    columns = {"meta.a": np.arange(2), "metal": np.arange(2), "meta.b.c": np.arange(2)}
    assert list(fl.open(columns, fields="meta")[:]) == ["meta.a", "meta.b.c"]


def test_fill_is_refused_where_there_are_no_nulls(tmp_path):
    fl.save(tmp_path / "a.npy", np.arange(3))
    with pytest.raises(ValueError, match="nulls"):
        fl.load(tmp_path / "a.npy", fill=0)
