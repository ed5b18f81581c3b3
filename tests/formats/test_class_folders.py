"""An image folder has every picture and the right labels, or is an error that says what to do."""

import os
import pickle
import zlib

import pytest
from pictures import encode, random_pixels
from places import Place, choices

import fastload as fl

PIXELS = random_pixels(4, 4, 3)
PNG = encode(PIXELS, "PNG")


@pytest.fixture
def make(tmp_path):
    def make(files, folder="d"):
        files = files if isinstance(files, dict) else dict.fromkeys(files, PNG)
        return Place(tmp_path, tmp_path.as_posix()).make(files, folder)

    return make


def labels(folder, **options):
    return fl.load(folder, fields="label", **options).tolist()


def test_hidden_and_system_entries_are_ignored_at_any_depth(make):
    junk = [
        "__MACOSX/cat/._1.jpg", "cat/._1.jpg", "cat/.ipynb_checkpoints/1-checkpoint.jpg",
        "@eaDir/x.jpg", "dog/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg", "dog/Thumbs.db", ".DS_Store",
    ]  # fmt: skip
    ds = fl.open(make(["cat/1.jpg", "dog/1.jpg", "dog/_2.jpg", *junk]))
    assert (ds.classes, ds[:]["label"].tolist()) == (["cat", "dog"], [0, 1, 1])


def test_no_picture_is_dropped_for_its_extension(make):
    pictures = {"a/1.jfif": encode(PIXELS), "a/2.GIF": encode(PIXELS, "GIF"), "b/3": PNG}
    pictures |= {"b/4.jpg_large": encode(PIXELS), "b/5.php": encode(PIXELS, "WEBP")}
    folder = make(pictures | {"b/6.php": b"<html>", "b/3.xml": b"<box/>"})
    assert fl.load(folder, fields="image").tolist() == list(pictures.values())


def test_unfinished_download_of_a_picture_is_an_error(make):
    folder = make(["a/1.png", "b/1.png", "b/2.png.part"])
    with pytest.raises(fl.FormatError, match=r"2\.png\.part"):
        fl.open(folder)
    with pytest.warns(fl.DataLossWarning, match=r"2\.png\.part"):
        assert labels(folder, on_error="skip") == [0, 1]


def test_table_beside_the_class_folders_is_ignored(make):
    assert labels(make({"a/1.png": PNG, "b/1.png": PNG, "labels.csv": "id,label\n"})) == [0, 1]


def test_single_class_needs_classes(make):
    folder = make({"images/val_0.JPEG": PNG, "val_annotations.txt": "val_0.JPEG\tn01\n"}, "val")
    with pytest.raises(fl.FormatError, match=r"one subfolder.*classes=\['images'\]"):
        fl.open(folder)
    assert labels(folder, classes=["images"]) == [0]


@pytest.mark.parametrize(
    "splits", [("train", "val"), ("Testing", "Training"), ("seg_test", "seg_train")]
)
def test_parent_of_splits_offers_them(make, splits):
    folder = make([f"{split}/{name}/1.png" for split in (*splits, "more") for name in "ab"])
    offered = choices(fl.open, folder)
    assert {name: labels(each) for name, each in offered.items()} == {
        name: [0, 1] for name in splits
    }
    assert labels(folder, classes=[*splits, "more"]).count(2) == 2


@pytest.mark.parametrize(
    "names", [["bus", "train"], ["bullet_train", "test_tube"], ["invalid", "valid"], ["0", "1"]]
)
def test_classes_that_only_resemble_a_mistake_are_classes(make, names):
    assert fl.open(make([f"{name}/1.png" for name in names])).classes == names


def test_images_beside_their_masks_are_not_two_classes(make):
    with pytest.raises(fl.FormatError, match="'images' is named like a part"):
        fl.open(make(["images/1.png", "masks/1.png"]))


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("seg_train", "seg_test")])
@pytest.mark.parametrize("present", ["ac", "ab"])
def test_folder_that_lacks_a_class_of_the_training_folder_needs_classes(make, train, val, present):
    train = make([f"{name}/1.png" for name in "abc"], train)
    val = make([f"{name}/1.png" for name in present], val)
    with pytest.raises(fl.FormatError, match=r"lacks '[bc]'.*classes="):
        fl.open(val)
    assert labels(val, classes=fl.open(train).classes) == ["abc".index(name) for name in present]


def test_class_that_shifts_the_training_labels_needs_classes(make):
    make(["b/1.png", "c/1.png"], "train")
    with pytest.raises(fl.FormatError, match="adds 'a'"):
        fl.open(make(["a/1.png", "b/1.png", "c/1.png"], "val"))


def test_unrelated_folder_beside_a_training_folder_opens(make):
    make(["a/1.png", "b/1.png"], "train")
    assert labels(make(["x/1.png", "y/1.png"], "flowers")) == [0, 1]


@pytest.mark.parametrize(
    ("numbers", "width", "advice"),
    [
        (range(11), 1, "[str(n) for n in range(11)]"),
        (range(1, 4), 3, "[str(n).zfill(3) for n in range(4)]"),
    ],
)
def test_numbers_that_would_get_other_labels_need_classes(make, numbers, width, advice):
    folder = make({f"{n:0{width}}/1.png": b"%d" % n for n in numbers})
    with pytest.raises(fl.FormatError, match="are numbers") as caught:
        fl.open(folder)
    assert f"classes={advice}" in str(caught.value)
    got = fl.load(folder, classes=[str(n).zfill(width) for n in range(numbers.stop)])
    assert got["label"].tolist() == [int(each) for each in got["image"].tolist()]


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_class_on_a_disk_that_is_not_mounted_is_an_error(make):
    folder = make(["b/1.png", "c/1.png"])
    os.symlink("/no/such/disk", f"{folder}/a")
    with pytest.raises(fl.FormatError, match="d/a: this link leads nowhere"):
        fl.open(folder, format="imagefolder")


@pytest.mark.parametrize("names", [["1.png", "2.png"], ["cat.jpg", "dog.png", "labels.csv"]])
def test_flat_folder_of_images_says_what_to_do(make, names):
    with pytest.raises(fl.FormatError, match=r'no class folder.*format="files".*subfolder'):
        fl.open(make(names))
    assert labels(make([f"all/{name}" for name in names], "moved"), classes=["all"]) == [0, 0]


def test_pickle_from_before_the_rules_keeps_its_own_rows_and_labels(make):
    def fingerprint(*names):
        text = "".join(os.path.normpath(name) + "\0" for name in names)
        return b"%d" % zlib.crc32(text.encode("utf-16-le" if os.name == "nt" else "utf-8"))

    stored = ["__MACOSX/._1.jpg", "a/._1.jpg", "a/1.jpg", "b/1.jpg"]
    folder = make({name: name for name in [*stored, "b/2.gif"]})
    data = pickle.dumps(fl.open(folder, classes=["__MACOSX", "a", "b"]), protocol=0)
    # Release 0.2.0 stored the same, but for the checksum of the names that it took.
    today = b"%d" % zlib.crc32(b"a/1.jpg\0b/1.jpg\0b/2.gif\0")
    data = data.replace(today, fingerprint(*stored))
    got = pickle.loads(pickle.dumps(pickle.loads(data)))[:]
    assert got["image"].tolist() == [name.encode() for name in stored]
    assert got["label"].tolist() == [0, 1, 1, 2]
