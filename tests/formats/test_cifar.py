import numpy as np
import pytest
from handmade import assert_mentions, assert_same, cifar, cifar10_columns, cifar100_columns, write

import fastload as fl


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("data_batch_3.bin", cifar10_columns),
        ("test_batch.bin", cifar10_columns),
        ("train.bin", cifar100_columns),
        ("test.bin", cifar100_columns),
    ],
)
def test_official_files_load(tmp_path, name, columns):
    want = columns(20)
    assert_same(fl.load(write(tmp_path / name, cifar(want))), want)


def test_image_is_three_planes_of_rows():
    record = bytes([7]) + b"\1" * 1024 + b"\2" * 1024 + bytes(range(32)) * 32
    red, green, blue = fl.load(record, format="cifar10")["image"][0]
    assert (red == 1).all() and (green == 2).all() and (blue == np.arange(32)).all()


@pytest.mark.parametrize(
    ("format", "columns", "labels"),
    [("cifar10", cifar10_columns, [9, 9, 0, 9]), ("cifar100", cifar100_columns, [10, 13, 26, 32])],
)
def test_label_byte_that_is_whitespace_is_kept(tmp_path, format, columns, labels):
    want = columns(4) | {"label": np.uint8(labels)}
    assert_same(fl.load(write(tmp_path / "a.bin", cifar(want)), format=format), want)


def test_any_label_loads_when_the_format_is_given():
    want = cifar10_columns(3) | {"label": np.uint8([10, 200, 255])}
    assert_same(fl.load(cifar(want), format="cifar10"), want)


@pytest.mark.parametrize(
    ("columns", "given", "suggested"),
    [(cifar100_columns, "cifar10", "cifar100"), (cifar10_columns, "cifar100", "cifar10")],
)
def test_the_other_cifar_is_suggested(tmp_path, columns, given, suggested):
    path = write(tmp_path / "a.bin", cifar(columns(5)))
    with pytest.raises(fl.FormatError, match=rf"{suggested}\b"):
        fl.load(path, format=given)


def test_official_name_with_a_wrong_size_is_a_truncated_file(tmp_path):
    path = write(tmp_path / "data_batch_1.bin", cifar(cifar10_columns(5))[:-100])
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path)
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(path), 4, 4 * 3073)
    assert_mentions(error, "12,292", "truncated")
