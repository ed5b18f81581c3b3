"""Image folders: their order, classes, pickles and errors, and the command line on them."""

import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pictures import encode, random_pixels

import fastload as fl
from fastload import _cli

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes or raw names")
# In the order that torchvision gives, which sorts the folders' whole paths.
NAMES = [
    "Zebra/b.PNG", "n10/10.jpg", "n10/9.JPEG", "n10/z.png", "n10/a/x.webp", "n10/a-b/x.png",
    "n10/a/b/x.bmp", "n9/é.png",
]  # fmt: skip
LABELS = [0, 1, 1, 1, 1, 1, 1, 2]


def make(root, files):
    """A list of names gives files that hold their own name."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(files[name] if isinstance(files, dict) else os.fsencode(name))
    return root


@pytest.fixture
def root(tmp_path):
    others = ["n9/notes.txt", ".ipynb_checkpoints/a.png", "README.md"]
    return make(tmp_path / "train", NAMES[::-1] + others)


@pytest.fixture
def photos(tmp_path):
    pixels = random_pixels(150, 4, 4, 3)
    files = {f"{'ab'[k >= 70]}/{k:03}.png": encode(each, "PNG") for k, each in enumerate(pixels)}
    return make(tmp_path / "photos", files), pixels.transpose(0, 3, 1, 2)


def test_classes_and_files_come_in_torchvisions_order(root):
    data, ds = fl.load(root), fl.open(root)
    assert data["image"].tolist() == [*map(os.fsencode, NAMES)]
    assert (data["label"].dtype, data["label"].tolist()) == ("int64", LABELS)
    assert (ds.classes, ds.format) == (["Zebra", "n10", "n9"], "imagefolder")
    assert ds[2] == {"image": b"n10/9.JPEG", "label": 1}
    assert fl.open(root, fields="label").windows(2).classes == ds.classes


def test_torchvision_agrees(root):
    datasets = pytest.importorskip("torchvision.datasets")
    (root / ".ipynb_checkpoints").rename(root / "n9/checkpoints")
    theirs = datasets.ImageFolder(root, loader=lambda path: Path(path).read_bytes())
    assert [tuple(record.values()) for record in fl.open(root)] == list(theirs)


def test_named_format_passes_over_stray_files(root, monkeypatch):
    make(root, ["labels.csv", "cover.jpg"])
    monkeypatch.chdir(root.parent)
    ds = fl.open("train", format="imagefolder")
    monkeypatch.chdir(root)
    assert ds[:]["image"].tolist() == [*map(os.fsencode, NAMES)]
    assert fl.verify(root, format="imagefolder") == fl.Report(8, [])
    with pytest.raises(ValueError, match=r"cover\.jpg is not one"):
        fl.load(root / "cover.jpg", format="imagefolder")


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_batches_pair_each_image_with_its_label(photos, shuffle):
    ds = fl.open(photos[0], convert={"image": fl.Image(), "label": "uint8"}, threads=3)
    found = [
        (bytes(image), label)
        for batch in ds.batches(70, shuffle=shuffle)
        for image, label in zip(*batch.values(), strict=True)
    ]
    assert sorted(found) == sorted((each.tobytes(), k >= 70) for k, each in enumerate(photos[1]))


def test_classes_fix_the_labels_of_a_folder_that_lacks_one(root, tmp_path):
    other, classes = make(tmp_path / "val", ["n9/a.png", "Zebra/a.png"]), fl.open(root).classes
    assert fl.load(other, fields="label", classes=classes).tolist() == [0, 2]
    assert fl.open([root, other], fields="label", classes=classes)[:].tolist() == [*LABELS, 0, 2]
    with pytest.raises(fl.FormatError, match="classes are not those of"):
        fl.open([root, other])
    with pytest.raises(fl.FormatError, match="images in 'n10', which is not one of classes"):
        fl.open(root, classes=["Zebra", "n9"])


@pytest.mark.parametrize("classes", ["n9", [], ["n9", "n9"], [0, 1], {"n9", "n10"}])
def test_classes_must_be_names_in_an_order(root, classes):
    with pytest.raises(ValueError, match="classes must list"):
        fl.open(root, classes=classes)


def test_folders_without_images_are_errors(root, tmp_path):
    (root / "empty").mkdir()
    with pytest.raises(fl.FormatError, match="'empty' has no images"):
        fl.open(root)
    assert len(fl.open(root, classes=["Zebra", "n10", "n9"])) == 8
    other = make(tmp_path / "other", ["a/x.npy"])
    with pytest.raises(fl.FormatError, match="no class folders with images"):
        fl.open(other, format="imagefolder")
    with pytest.raises(IsADirectoryError, match="only subfolders"):
        fl.open(other)


def test_pickle_holds_no_listing_and_notices_a_change(root):
    data = pickle.dumps(fl.open(root, classes=["n9", "n10", "Zebra"], convert={"label": "int8"}))
    assert b"fastload._" not in data
    assert b"9.JPEG" not in data
    assert pickle.loads(data)[:]["label"].tolist() == LABELS[::-1]
    (root / "n10/z.png").rename(root / "n10/0.png")
    with pytest.raises(fl.FormatError, match="added, removed or renamed"):
        pickle.loads(data)


def test_removed_file_is_an_error_even_when_skipping(root):
    ds = fl.open(root, on_error="skip")
    (root / "n10/z.png").unlink()
    with pytest.raises(fl.FormatError, match="was removed") as caught:
        list(ds.batches(2))
    assert (caught.value.path, caught.value.record) == (str(root / "n10/z.png"), 3)


@posix
def test_links_are_followed_but_not_round_in_circles(tmp_path):
    make(tmp_path, ["store/x.png", "root/a/deep/y.png"])
    (tmp_path / "root/b").symlink_to(tmp_path / "store")
    for name, target in ("up", "root/a"), ("top", "root"):
        (tmp_path / "root/a/deep" / name).symlink_to(tmp_path / target)
    images = fl.load(tmp_path / "root", fields="image")
    assert images.tolist() == [b"root/a/deep/y.png", b"store/x.png"]


@posix
def test_pipe_named_as_an_image_is_refused_without_waiting(root):
    os.mkfifo(root / "n9/pipe.png")
    with pytest.raises(fl.FormatError, match=r"pipe\.png: record 7: .*no regular file"):
        fl.load(root)


def test_max_bytes_is_checked_before_reading(root):
    with pytest.raises(fl.LimitError):
        fl.load(root, fields="image", max_bytes=100)


def test_no_object_is_kept_for_a_file(root):
    make(root, {f"n9/{k:04}.png": b"" for k in range(2000)})
    fl.open(root)
    tracemalloc.start()
    ds = fl.open(root)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # Windows' paths are UTF-16, so each of these names takes 12 bytes more there.
    assert kept < (52 if sys.platform == "win32" else 40) * len(ds)


def test_cut_image_is_named_and_alone_is_lost(photos):
    (root, pixels), convert = photos, {"image": fl.Image()}
    (bad := root / "b/100.png").write_bytes(encode(random_pixels(4, 4, 3))[:-9])
    with pytest.raises(fl.FormatError, match="cut off") as caught:
        fl.load(root, convert=convert)
    assert (caught.value.path, caught.value.record) == (str(bad), 100)
    with pytest.warns(fl.DataLossWarning, match=r"100\.png"):
        data = fl.load(root, convert=convert, on_error="skip")
    assert np.array_equal(data["image"], np.delete(pixels, 100, 0))
    assert data["label"].tolist() == [0] * 70 + [1] * 79


def test_command_line_describes_draws_and_verifies(photos, tmp_path, capsys):
    def run(*words):
        return _cli.main([*map(str, words), "--format", "imagefolder"]), capsys.readouterr().out

    root = make(photos[0], {"labels.csv": b"", "a/000.png": encode(random_pixels(9, 9), "WEBP")})
    status, out = run("info", root)
    assert (status, out.split()[1:3]) == (0, ["format", "imagefolder"])
    assert "2 (a, b)" in out
    assert "int64  (150,)" in out
    assert run("show", root, "-n", 3, "--png", tmp_path / "grid.png")[0] == 0
    assert PIL.Image.open(tmp_path / "grid.png").width > 3 * 96
    assert run("verify", root, "--images") == (0, f"{root}: ok, 150 records\n")
    make(root, {"a/005.png": b"", "b/149.png": b"<html>"})
    assert run("verify", root)[0] == 0
    status, out = run("verify", root, "--images")
    assert status == 1
    words = ["005.png", "149.png", "FAILED, 148 good records"]
    assert all(word in line for word, line in zip(words, out.splitlines(), strict=True))


def test_rows_may_be_given_by_field(root):
    got = fl.load(root, rows={"label": [7, 0]})
    assert (len(got["image"]), got["label"].tolist()) == (len(NAMES), [2, 0])


def test_folder_converts_to_tfrecord(root, tmp_path):
    assert fl.files.convert(root, tmp_path / "a.tfrecord") == ("tfrecord", [len(NAMES)])
    got = fl.load(tmp_path / "a.tfrecord")
    assert (got["image"].tolist(), got["label"].tolist()) == ([*map(os.fsencode, NAMES)], LABELS)
