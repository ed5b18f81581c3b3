import pytest
from handmade import FORMATS, assert_mentions, assert_same, noise, sample, write

import fastload as fl

HTML = b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head><body></body></html>\n"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 30730000\n"


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_detected_under_its_usual_name(tmp_path, format):
    file = sample(format)
    assert_same(fl.load(file.write(tmp_path)), file.data)


@pytest.mark.parametrize("format", FORMATS)
def test_given_format_overrules_the_name(tmp_path, format):
    file = sample(format)
    assert_same(fl.load(write(tmp_path / "a.ivecs", file.content), format=format), file.data)


@pytest.mark.parametrize("format", ["cifar10", "cifar100", "cifar-pickle", "rsv", "idx", "npz"])
@pytest.mark.parametrize("name", ["download", "a.npy"])
def test_content_overrules_the_name(tmp_path, format, name):
    file = sample(format)
    assert_same(fl.load(write(tmp_path / name, file.content)), file.data)


def test_content_that_two_formats_fit_lists_both():
    with pytest.raises(fl.FormatError) as caught:
        fl.load(sample("fvecs").content)
    assert_mentions(caught.value, "fvecs", "ivecs")


@pytest.mark.parametrize("size", [5000, 3073 * 10, 3074 * 10])
def test_token_file_called_train_bin_is_not_taken_for_cifar(tmp_path, size):
    path = write(tmp_path / "train.bin", noise(size // 2, "<u2").tobytes())
    with pytest.raises(fl.FormatError, match="format="):
        fl.load(path)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("given", [False, True], ids=["detected", "given"])
@pytest.mark.parametrize(
    ("content", "word"),
    [(HTML, "HTML"), (LFS, "LFS"), (b"", "empty")],
    ids=["html", "lfs", "empty"],
)
def test_failed_download_is_called_what_it_is(tmp_path, format, given, content, word):
    path = write(tmp_path / sample(format).name, content)
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path, format=format if given else None)
    assert caught.value.path == str(path)
    assert_mentions(caught.value, word)


def test_unknown_format_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="cifar10"):
        fl.load(sample("npy").content, format="csv")
