import gzip
from itertools import accumulate

import numpy as np
import pytest
from handmade import assert_same, flip, noise, write
from image_shards import MAGIC, framed, image_record, insightface

import fastload as fl
from fastload._cli import main

IMAGES = [noise(size, seed=size).tobytes() for size in (5, 8, 0, 31)]
RECORDS = [image_record(image, k / 2, 10 + k) for k, image in enumerate(IMAGES)]
ORDERS = ["0ip", "i0p", "ip0", "0i", "i0"]


def skipping(source):
    with pytest.warns(fl.DataLossWarning):
        return fl.open(source, format="recordio", on_error="skip")[:]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_images_labels_and_ids(pack):
    content = pack(b"".join(RECORDS))
    loaded = fl.load(content)
    assert loaded["image"].tolist() == IMAGES
    assert_same(loaded["label"], np.arange(4, dtype="f4") / 2)
    assert_same(loaded["id"], np.arange(10, 14))
    assert fl.open(content, fields="image")[[3, 0]].tolist() == [IMAGES[3], IMAGES[0]]


def test_parts_are_joined_with_the_magic_between_them():
    images = [MAGIC, b"abcd" + MAGIC * 2 + b"e", b"a" + MAGIC, b"whole"]
    ids = [1, 0xCED7230A, 3, 4]
    content = bytearray(b"".join(map(image_record, images, [0] * 4, ids)))
    before = bytes(content)
    for rows in (None, [0, 1, 2, 3]):
        loaded = fl.load(content, rows=rows)
        assert (loaded["image"].tolist(), loaded["id"].tolist()) == (images, ids)
    assert content == before


@pytest.mark.parametrize(
    ("labels", "want"),
    [
        ([[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        ([[1], 2], [1, 2]),
        ([1, [2, 3, 4]], [[1], [2, 3, 4]]),
    ],
)
def test_listed_labels_replace_the_one(labels, want):
    loaded = fl.load(b"".join(image_record(b"img", label, 0) for label in labels))
    assert (loaded["label"].tolist(), loaded["image"].tolist()) == (want, [b"img"] * 2)


@pytest.mark.parametrize("order", ORDERS)
def test_insightface_bookkeeping_is_no_record(order):
    content = insightface(IMAGES, order)
    assert fl.load(content, fields="image").tolist() == IMAGES
    assert fl.open(content)[::-1]["id"].tolist() == [4, 3, 2, 1]
    assert fl.verify(gzip.compress(content)) == fl.Report(4, [])
    assert fl.files.head(content, 2)["image"].tolist() == IMAGES[:2]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("extra", [False, True])
def test_insightface_images_must_be_as_many_as_record_0_says(order, extra):
    one = image_record(IMAGES[1], 1, 2)
    content = insightface(IMAGES, order).replace(one, one * 2 * extra)
    with pytest.raises(fl.FormatError, match=r"promises 4 |bookkeeping"):
        fl.load(content)


def test_record_without_an_image_does_not_hide_the_rest():
    content = RECORDS[0] + image_record(b"", [1, 2], 7) + RECORDS[1]
    with pytest.raises(fl.FormatError, match=r"record 1 .* labels but no image"):
        fl.load(content)
    assert skipping(content)["image"].tolist() == IMAGES[:2]


def test_protobuf_records_are_refused():
    content = framed(b"\x0a\x13\x0a\x06values" + bytes(28)) * 2
    for on_error in ("raise", "skip"):
        with pytest.raises(fl.FormatError, match="SageMaker"):
            fl.load(content, on_error=on_error)


def test_cut_inside_a_record_is_an_error():
    content, ends = b"".join(RECORDS), list(accumulate(map(len, RECORDS)))
    for size in set(range(1, len(content))) - set(ends):
        with pytest.raises(fl.FormatError, match="truncated"):
            fl.load(content[:size], format="recordio")
        assert skipping(content[:size])["image"].tolist() == IMAGES[: sum(e < size for e in ends)]


def test_flip_never_changes_an_earlier_record_and_a_bad_magic_costs_only_its_own():
    content, start = b"".join(RECORDS), len(RECORDS[0])
    for offset in range(start, len(content)):
        damaged = flip(content, offset)
        if fl.verify(damaged).ok:
            assert fl.load(damaged)["image"][0] == IMAGES[0]
        else:
            rest = skipping(damaged)
            assert rest["image"][0] == IMAGES[0]
        if offset < start + 4:
            assert rest["id"].tolist() == [10, 12, 13]


def test_command_line(tmp_path, capsys):
    path, copy = str(write(tmp_path / "a.rec", insightface(IMAGES, "i0p"))), str(tmp_path / "b.tar")
    for command, word in [("info", "recordio"), ("show", "label"), ("verify", "4")]:
        assert main([command, path]) == 0
        assert word in capsys.readouterr().out
    assert main(["convert", path, copy]) == 0
    assert fl.load(copy, fields="image").tolist() == IMAGES
