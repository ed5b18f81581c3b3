"""A folder opens only when it is plainly one dataset, on a disk and in a bucket alike."""

import json
import os
import threading
import time

import numpy as np
import pytest
from checkpoints import packed
from corpora import llmc
from handmade import npy
from image_shards import tar
from places import choices

import fastload as fl

pytestmark = pytest.mark.filterwarnings("error::fastload.DataLossWarning")
TOKENS = fl.Layout("<u2")
posix = pytest.mark.skipif(os.name != "posix", reason="needs links")


def numbered(*names):
    """Each file holds its own place among the arguments."""
    return {name: npy([number]) for number, name in enumerate(names)}


def tokens(*values):
    return np.array(values, "<u2").tobytes()


def weights(**values):
    return packed({name: np.array([value], "f4") for name, value in values.items()})


def labelled(label):
    return tar([("a.cls", b"%d" % label)])


def test_splits_in_one_folder_are_offered_and_not_joined(place):
    folder = place.make({"train.tar": labelled(1), "val.tar": labelled(2)})
    offered = choices(fl.open, folder)
    got = {name: fl.load(each)["cls"].tolist() for name, each in offered.items()}
    assert got == {"train.tar": [1], "val.tar": [2]}
    assert fl.load(f"{folder}/*")["cls"].tolist() == [1, 2]


@pytest.mark.parametrize("format", [None, TOKENS])
def test_bare_token_splits_are_offered_and_not_joined(place, format):
    folder = place.make({"train.bin": tokens(900, 901), "val.bin": tokens(902)})
    offered = choices(fl.load, folder, format=format)
    assert [fl.load(each, format=TOKENS).tolist() for each in offered.values()] == [
        [900, 901],
        [902],
    ]


def test_bare_tokens_are_not_joined_with_their_indexes(place):
    files = {f"{k}.bin": tokens(k) for k in (0, 1)} | {f"{k}.idx": bytes(8) for k in (0, 1)}
    folder = place.make(files)
    offered = choices(fl.load, folder, format=TOKENS)
    assert list(offered) == ["*.bin", "*.idx"]
    for source in offered["*.bin"], f"{folder}/*":
        assert fl.load(source, format=TOKENS).tolist() == [0, 1]


@pytest.mark.parametrize(
    "groups",
    [
        [["part-0.npy", "part-1.npy"], ["part-0_mask.npy", "part-1_mask.npy"]],
        [["x0.npy", "x1.npy"], ["x0_y0.npy"]],
        [["0.npy", "10.npy"], ["v1.npy", "v2.npy"], ["w[1].npy", "w[2].npy"]],
        [["t-0.npy"], ["t-0.npy.bak"]],
    ],
)
def test_each_offered_pattern_gives_its_own_family_alone(place, groups):
    names = [name for group in groups for name in group]
    offered = choices(fl.load, place.make(numbered(*names)))
    got = [[names[k] for k in fl.load(each)] for each in offered.values()]
    assert sorted(got) == sorted(groups)


@pytest.mark.parametrize(
    "names",
    [
        ["2024-01-31.npy", "2024-02-01.npy"],
        ["t-0-of-2-0a1b2c3d4e5f6a7b.npy", "t-1-of-2-fedcbaabcdefabcd.npy"],
        [
            "0-3f2a9c1e-abcd-4e6f-8a7b-0123456789ab.npy",
            "1-aaaaaaaa-1234-4fff-beef-ba9876543210.npy",
        ],
    ],
)
def test_names_that_differ_in_numbers_and_ids_are_one_dataset(disk, names):
    assert fl.load(disk.make(numbered(*names))).tolist() == [0, 1]


def test_format_chooses_among_families(place):
    folder = place.make({"0.tar": labelled(7), "embeddings.npy": npy([8])})
    assert list(choices(fl.load, folder)) == ["*.tar", "embeddings.npy"]
    assert fl.load(folder, format="webdataset")["cls"].tolist() == [7]
    assert fl.load(folder, format="npy").tolist() == [8]


def test_stack_takes_files_of_any_name(place):
    folder = place.make(numbered("ant.npy", "bee.npy"))
    assert fl.load(folder, stack=True).tolist() == [[0], [1]]


def test_refusal_of_many_families_is_short(disk):
    with pytest.raises(ValueError, match=r"26 sets.* and 18 more.*stack=True"):
        fl.load(disk.make(numbered(*(f"{chr(97 + k)}.npy" for k in range(26)))))


@pytest.mark.parametrize(
    ("good", "bad", "content"),
    [("val.npy", "train.npy", b"<html>"), ("val.bin", "train.bin", bytes(range(99)))],
)
def test_damaged_split_does_not_leave_the_other_as_the_dataset(place, good, bad, content):
    folder = place.make({good: llmc(np.arange(3, dtype="<u2")), bad: content})
    assert list(choices(fl.load, folder)) == [bad, good]


def test_new_weights_beside_old_shards_are_an_error_that_names_both(place):
    shard, index = "model-00001-of-00001.safetensors", "model.safetensors.index.json"
    files = {"model.safetensors": weights(w=2), index: json.dumps({"weight_map": {"w": shard}})}
    assert fl.load(place.make(files))["w"].tolist() == [2]
    offered = choices(fl.load, place.make({shard: weights(w=1)}))
    got = {name: fl.load(each)["w"].item() for name, each in offered.items()}
    assert got == {"model.safetensors": 2, index: 1}


def test_missing_shard_of_weights_is_an_error(place):
    folder = place.make({"model-00001-of-00002.safetensors": weights(w=1)})
    with pytest.raises(fl.FormatError, match="model-00002-of-00002"):
        fl.load(folder)


def test_shard_that_was_written_twice_is_an_error(place):
    folder = place.make(numbered("t-0-of-1-0a1b2c3d.npy", "t-0-of-1-9f8e7d6c.npy"))
    with pytest.raises(fl.FormatError, match=r"0a1b2c3d.*9f8e7d6c"):
        fl.load(folder)


def test_saved_dataset_goes_by_its_manifest(place):
    state = {"_data_files": [{"filename": "b.npy"}, {"filename": "a.npy"}]}
    files = numbered("a.npy", "b.npy", "cache.npy") | {"state.json": json.dumps(state)}
    assert fl.load(place.make(files, "d/train")).tolist() == [1, 0]
    assert list(choices(fl.load, place.make({"dataset_dict.json": "{}"}))) == ["train"]
    (place.root / "d/train/a.npy").unlink()
    with pytest.raises(fl.FormatError, match=r"'a\.npy', which is missing"):
        fl.load(f"{place.base}/d/train")


@pytest.mark.parametrize("state", ["[1]", '{"step": 3}', "not JSON"])
def test_other_file_called_state_is_a_side_file(disk, state):
    assert fl.load(disk.make({"a.npy": npy([5]), "state.json": state})).tolist() == [5]


@pytest.mark.parametrize("pattern", ["", "/*", "/*.tar", "/train-*"])
def test_unfinished_download_of_a_shard_is_an_error(place, pattern):
    source = place.make({"train-000.tar": labelled(1), "train-001.tar.part": b"a.c"}) + pattern
    with pytest.raises(fl.FormatError, match=r"train-001\.tar\.part.*unfinished"):
        fl.open(source)
    with pytest.warns(fl.DataLossWarning, match=r"train-001\.tar\.part"):
        assert len(fl.open(source, on_error="skip")) == 1
    assert not fl.verify(source).ok


@pytest.mark.parametrize(
    "files",
    [
        {"1.tar.crdownload": b""},
        {"1.tar_.gstmp": b""},
        {"1.tar.6eCbA1f2": b""},
        {"1.tar": labelled(2), "1.tar.aria2": b""},
        {"1.tar": b"", "1.tar.part": b"a"},
    ],
)
def test_other_programs_unfinished_downloads_are_errors(disk, files):
    with pytest.raises(fl.FormatError, match="unfinished"):
        fl.open(disk.make({"0.tar": labelled(1)} | files) + "/*.tar")


def test_leftovers_of_downloads_that_are_not_needed_are_ignored(disk):
    folder = disk.make(numbered("0.npy", "0.npy.part", "notes.pdf.part", "scratch.tmp"))
    assert fl.load(folder).tolist() == fl.load(f"{folder}/*.npy").tolist() == [0]


@pytest.mark.parametrize("pattern", ["day*/*.npy", "**/*.npy"])
def test_subfolder_that_cannot_be_listed_is_an_error(disk, monkeypatch, pattern):
    def scandir(path, real=os.scandir):
        if os.path.basename(path) in ("day2", "lost+found"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    source = disk.make(numbered("day1/a.npy", "day2/a.npy", "lost+found/a.npy")) + f"/{pattern}"
    # File modes don't stop an administrator.
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(PermissionError, match="day2"):
        fl.load(source)
    with pytest.warns(fl.DataLossWarning, match="day2") as caught:
        assert fl.load(source, on_error="skip").tolist() == [0]
    assert len(caught) == len(fl.verify(source).problems) == 1


@posix
def test_subfolder_on_a_disk_that_is_not_mounted_is_an_error(disk):
    folder = disk.make(numbered("day1/a.npy"))
    os.symlink("/no/such/disk", f"{folder}/day2")
    with pytest.raises(FileNotFoundError, match="day2"):
        fl.load(f"{folder}/day*/*.npy")


@posix
def test_equal_shards_that_link_to_one_blob_all_count(disk):
    folder = disk.make({"blobs/0a1b": npy([4]), "snapshot/README.md": ""})
    for k in range(2):
        os.symlink("../blobs/0a1b", f"{folder}/snapshot/{k}.npy")
    assert fl.load(f"{folder}/snapshot").tolist() == [4, 4]


@pytest.mark.parametrize(
    ("pattern", "want"),
    [
        ("run[2]/*.npy", [1]),
        ("run[2]", [1]),
        ("run[12]/*.npy", [0]),
        ("r*/a.npy", [0, 1]),
        ("**", [0, 2, 1, 4]),
        ("**/deep/*.npy", [2]),
        ("{run2,run2/a*}", [0]),
        ("x{1,2}/{a,a}.npy", [4]),
    ],
)
def test_patterns_mean_the_same_everywhere(place, pattern, want):
    names = "run2/a.npy", "run[2]/a.npy", "run2/deep/a.npy", "run2/.old/a.npy", "x{1,2}/a.npy"
    assert fl.load(f"{place.make(numbered(*names))}/{pattern}").tolist() == want


@pytest.mark.parametrize("pattern", ["/", "/t-*", "/**/*.npy"])
def test_shards_in_a_bucket_take_one_listing_and_one_request_each(bucket, pattern):
    folder = bucket.make(numbered(*(f"t-{k}.npy" for k in range(30))))
    assert len(fl.open(folder + pattern)) == 30
    listings = [each for each in bucket.server.requests if "list-type" in each.target]
    assert (len(listings), len(bucket.server.requests)) == (1, 31)


def test_slow_folders_are_listed_side_by_side(disk, monkeypatch):
    def scandir(path, real=os.scandir):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return real(path)

    threads, folder = set(), disk.make(numbered(*(f"{k}/a.npy" for k in range(40))))
    monkeypatch.setattr(os, "scandir", scandir)
    assert fl.load(f"{folder}/*/*.npy").tolist() == list(range(40))
    assert len(threads) > 1


def test_command_in_pipe_notation_is_refused_with_the_way_that_works():
    with pytest.raises(ValueError, match=r"pipe:.*Pass the URL") as caught:
        fl.open("pipe:curl -s -H 'Authorization: hush' http://127.0.0.1:9/{0..9}.tar")
    assert "hush" not in str(caught.value)
