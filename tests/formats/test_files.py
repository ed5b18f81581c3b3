"""format="files": each file is one record."""

# ruff: noqa: F811

import os
import pickle
import shutil
import sys

import numpy as np
import pytest
from pictures import encode, random_pixels
from places import bucket, disk, place, shared_server  # noqa: F401

import fastload as fl

CLIPS = {"b10.wav": b"ten", "b2.wav": b"", "a.gz": b"\x1f\x8b as it is", "c.bin": bytes(20_000)}
IN_ORDER = ["a.gz", "b2.wav", "b10.wav", "c.bin"]


def names(paths):
    return [os.path.basename(path) for path in paths.tolist()]


def test_a_folder_gives_its_data_files_as_they_are(place):
    folder = place.make(CLIPS | {"README.md": "about", ".hidden": "x"})
    ds = fl.open(folder, format="files")
    assert ds[:].tolist() == [CLIPS[name] for name in IN_ORDER]
    assert fl.load(folder, format="files").tolist() == ds[:].tolist()
    assert ds.lengths().tolist() == [len(CLIPS[name]) for name in IN_ORDER]
    assert pickle.loads(pickle.dumps(ds))[[3, 0]].tolist() == ds[[3, 0]].tolist()
    assert fl.open(f"{folder}/*.wav", format="files")[:].tolist() == [b"", b"ten"]


def test_a_list_keeps_its_order_and_its_repeats(place):
    folder = place.make(CLIPS)
    paths = [f"{folder}/{name}" for name in ("c.bin", "b10.wav", "a.gz", "b10.wav")]
    ds = fl.open(paths, format="files", fields=["path", "data"])
    batch = pickle.loads(pickle.dumps(ds))[:]
    assert isinstance(batch["path"], fl.Text)
    assert batch["path"].tolist() == paths
    assert batch["data"].tolist() == [CLIPS[name] for name in names(batch["path"])]
    assert fl.load(np.array(paths), format="files", fields="path").tolist() == paths


def test_a_folder_of_documents_alone_is_data(place):
    folder = place.make({"1.txt": "one", "2.json": "2", "README.md": "about"})
    assert fl.open(folder, format="files", convert=str)[:].tolist() == ["one", "2"]


def test_a_folder_of_subfolders_names_the_pattern_that_works(place):
    folder = place.make({"x/1.wav": "one", "y/z/2.wav": "two"})
    with pytest.raises(IsADirectoryError, match=r"\*\*"):
        fl.open(folder, format="files")
    assert fl.load(f"{folder}/**/*", format="files").tolist() == [b"one", b"two"]


def test_a_web_server_and_the_disk_share_a_list(bucket, tmp_path):
    bucket.make(CLIPS)
    (tmp_path / "own").write_bytes(b"local")
    paths = [f"{bucket.server.url}/b/d/b{{10,2}}.wav", tmp_path / "own"]
    ds = fl.open(paths, format="files")
    assert next(iter(ds.batches(3))).tolist() == [b"ten", b"", b"local"]


def test_a_remote_record_costs_one_request(bucket):
    ds = fl.open(bucket.make(CLIPS), format="files")
    bucket.server.requests.clear()
    assert ds[3] == CLIPS["c.bin"]
    assert len(bucket.server.requests) == 1


def test_paths_of_images_go_beside_their_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = random_pixels(3, 4, 4, 3)
    for k, each in enumerate(pixels):
        (tmp_path / f"{k}.png").write_bytes(encode(each, "PNG"))
    sources = {"image": ["2.png", tmp_path / "0.png"], "label": np.array([2, 0])}
    ds = fl.open(sources, format="files", convert={"image": fl.Image()})
    monkeypatch.chdir(tmp_path.parent)
    batch = pickle.loads(pickle.dumps(ds))[:]
    np.testing.assert_array_equal(batch["image"], pixels[batch["label"]].transpose(0, 3, 1, 2))


def test_a_missing_file_is_an_error_at_open_unless_it_may_be_skipped(disk):
    folder = disk.make(CLIPS)
    paths = [f"{folder}/gone.wav", f"{folder}/b10.wav"]
    with pytest.raises(FileNotFoundError, match=r"gone\.wav"):
        fl.open(paths, format="files")
    with pytest.warns(fl.DataLossWarning, match=r"gone\.wav"):
        assert fl.load(paths, format="files", on_error="skip").tolist() == [b"ten"]
    with pytest.raises(ValueError, match="takes a folder"):
        fl.open(b"bytes", format="files")


def test_a_state_follows_moved_files_and_refuses_another_order(disk):
    folder = disk.make(CLIPS)
    batches = fl.open(folder, format="files").batches(1, shuffle=True)
    loop = iter(batches)
    next(loop)
    state = batches.state_dict()
    rest = [batch.tolist() for batch in loop]
    moved = shutil.move(folder, f"{folder}-moved")
    resumed = fl.open(moved, format="files").batches(1, shuffle=True)
    resumed.load_state_dict(state)
    assert [batch.tolist() for batch in resumed] == rest
    other = fl.open([f"{moved}/{name}" for name in IN_ORDER[::-1]], format="files")
    with pytest.raises(ValueError, match="another order"):
        other.batches(1, shuffle=True).load_state_dict(state)


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and any bytes in names")
def test_links_are_records_and_odd_names_fail_only_as_paths(disk):
    folder = disk.make({"a.wav": "one"})
    os.link(f"{folder}/a.wav", os.fsencode(folder) + b"/\xff.wav")
    assert fl.load(f"{folder}/*.wav", format="files").tolist() == [b"one", b"one"]
    with pytest.raises(fl.FormatError, match="not valid UTF-8"):
        fl.open(folder, format="files", fields="path")


def test_an_image_folder_has_paths_when_they_are_asked_for(disk):
    folder = disk.make({"cat/1.png": "one", "dog/2.png": "two"})
    assert list(fl.open(folder).schema) == ["image", "label"]
    ds = fl.open(folder, fields=["path", "image", "label"])
    batch = pickle.loads(pickle.dumps(ds))[::-1]
    assert names(batch["path"]) == ["2.png", "1.png"]
    assert batch["image"].tolist() == [b"two", b"one"]
    assert ds.select_fields("path")[0] == os.path.join(folder, "cat", "1.png")
    assert ds.classes == ["cat", "dog"]
