"""Folders of tables, as the Hub, Spark and scripts leave them."""

import numpy as np
import pytest
from handmade import npy

import fastload as fl

RECORDS = b'{"x": 1}\n{"x": 2}\n'
CONFIG = b'{\n  "name": "a"\n}\n'


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content)
    return root


def test_json_that_holds_records_is_data(tmp_path):
    files = {"part-0.json": RECORDS, "part-1.json": b"", "part-2.json": b'{"x": 3}\n'}
    folder_of(tmp_path, files | {"_SUCCESS": b"", "config.json": CONFIG, "load.py": b"import os\n"})
    assert fl.load(tmp_path, fields="x").tolist() == [1, 2, 3]


def test_json_beside_other_data_describes_it(tmp_path):
    folder_of(tmp_path, {"a-0.npy": npy(np.arange(2)), "captions.json": b'[{"x": 1}, {"x": 2}]'})
    assert fl.load(tmp_path).tolist() == fl.load(tmp_path / "*").tolist() == [0, 1]
    assert fl.load(tmp_path, format="jsonl", fields="x").tolist() == [1, 2]


def test_splits_are_listed_whatever_their_json_is_called(tmp_path):
    folder_of(tmp_path, {"train.jsonl": RECORDS, "test.json": RECORDS})
    with pytest.raises(ValueError, match=r"test\.json.*train\.jsonl"):
        fl.load(tmp_path)


def test_an_unfinished_json_shard_is_an_error(tmp_path):
    folder_of(tmp_path, {"a-0.json": RECORDS, "a-1.json.part": RECORDS})
    with pytest.raises(fl.FormatError, match="unfinished"):
        fl.load(tmp_path)


def test_a_repository_of_the_hub_says_what_to_open(tmp_path):
    pytest.importorskip("pyarrow")
    folder_of(tmp_path, {"README.md": b"#", ".gitattributes": b"*", "data/.keep": b""})
    for k, name in enumerate(
        ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]
    ):
        fl.save(tmp_path / f"data/{name}.arrow", {"x": np.array([k])})
    with pytest.raises((ValueError, OSError), match=r"data'"):
        fl.load(tmp_path)
    with pytest.raises(ValueError, match=r"train-\*-of-\*\.arrow"):
        fl.load(tmp_path / "data")
    assert fl.load(tmp_path / "data/train-*.arrow", fields="x").tolist() == [0, 1]
