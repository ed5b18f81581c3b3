import bz2
import gzip
import lzma
import os
import struct
import zlib

import idx2numpy
import numpy as np
import pytest
from handmade import (
    IDX_TYPES,
    WRITABLE,
    assert_same,
    cifar,
    cifar10_columns,
    idx,
    noise,
    peak_memory,
    sample,
    take,
    vecs,
    write,
)

import fastload as fl

ARRAY = noise((6, 4), "f4")
CIFAR = cifar10_columns(2)
UNPACK = {
    "gz": gzip.decompress,
    "xz": lzma.decompress,
    "bz2": bz2.decompress,
    "zlib": zlib.decompress,
}


def batches(data):
    return (take(data, rows) for rows in (slice(5), slice(0), slice(5, None)))


def assert_holds(path, format, file):
    """numpy reads its own formats, whose bytes may vary; the others have one encoding."""
    if format == "npy":
        assert_same(np.load(path), file.data)
    elif format == "npz":
        with np.load(path) as archive:
            assert_same(dict(archive), file.data)
    else:
        assert path.read_bytes() == file.content


@pytest.mark.parametrize("format", WRITABLE)
@pytest.mark.parametrize("split", [lambda data: data, batches], ids=["whole", "batches"])
def test_every_format_is_written_as_its_readers_expect(tmp_path, format, split):
    file = sample(format)
    fl.save(tmp_path / "out", split(file.data), format=format)
    assert_holds(tmp_path / "out", format, file)
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("format", sorted(set(WRITABLE) - {"cifar100", "groundtruth"}))
def test_name_picks_the_format(tmp_path, format):
    file = sample(format)
    fl.save(str(tmp_path / file.name), file.data)
    assert_holds(tmp_path / file.name, format, file)


@pytest.mark.parametrize("suffix", UNPACK)
@pytest.mark.parametrize("split", [lambda data: data, batches], ids=["whole", "batches"])
def test_suffix_picks_the_compression(tmp_path, suffix, split):
    fl.save(tmp_path / f"a.idx.{suffix}", split(ARRAY))
    assert UNPACK[suffix]((tmp_path / f"a.idx.{suffix}").read_bytes()) == idx(ARRAY)


def test_given_compression_overrules_the_suffix(tmp_path):
    fl.save(tmp_path / "a.idx", ARRAY, compression="gzip")
    fl.save(tmp_path / "a.idx.gz", ARRAY, compression=None)
    assert gzip.decompress((tmp_path / "a.idx").read_bytes()) == idx(ARRAY)
    assert (tmp_path / "a.idx.gz").read_bytes() == idx(ARRAY)


@pytest.mark.parametrize("dtype", IDX_TYPES)
def test_idx2numpy_reads_every_type(tmp_path, dtype):
    want = noise((4, 3, 2), dtype)
    fl.save(tmp_path / "a.idx", want)
    assert_same(want, idx2numpy.convert_from_string((tmp_path / "a.idx").read_bytes()))


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(ARRAY.T[::-1, ::2], id="strided"),
        pytest.param(ARRAY.astype(">f4"), id="big-endian"),
        pytest.param(noise(()), id="rank 0"),
        pytest.param(ARRAY[:0], id="no rows"),
        pytest.param(noise(3, "c16"), id="complex"),
        pytest.param(np.array([(1, b"a")], [("位置", "<i2"), ("s", "S2")]), id="structured"),
    ],
)
def test_numpy_reads_any_array(tmp_path, array):
    fl.save(tmp_path / "a.npy", array)
    got = np.load(tmp_path / "a.npy")
    assert_same(got.astype(got.dtype.newbyteorder("=")), array)


def test_npz_members_may_differ_in_length(tmp_path):
    want = {"x": ARRAY, "y": noise(2), "scalar": noise((), "f8")}
    fl.save(tmp_path / "a.npz", want)
    with np.load(tmp_path / "a.npz") as archive:
        assert_same(dict(archive), want)


def test_layout_is_written_with_its_count_padding_and_byte_order(tmp_path):
    layout = fl.Layout([("a", "u1"), ("b", ">u4")], header=[("n", "<u8")], count="n", align=True)
    rows = [{"a": np.uint8([i]), "b": np.uint32([i + 256])} for i in (1, 2)]
    fl.save(tmp_path / "a.dat", iter(rows), format=layout)
    want = struct.pack("<Q", 2) + struct.pack(">B3xIB3xI", 1, 257, 2, 258)
    assert (tmp_path / "a.dat").read_bytes() == want


def test_wider_values_that_fit_are_narrowed(tmp_path):
    doubles = noise((3, 4), "f8")
    fl.save(tmp_path / "a.fvecs", doubles)
    fl.save(tmp_path / "test_batch.bin", CIFAR | {"label": CIFAR["label"].astype("i8")})
    assert (tmp_path / "a.fvecs").read_bytes() == vecs(doubles.astype("f4"))
    assert (tmp_path / "test_batch.bin").read_bytes() == cifar(CIFAR)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param("test_batch.bin", CIFAR | {"label": np.array([0, 256])}, id="label too big"),
        pytest.param("test_batch.bin", CIFAR | {"label": np.uint8([0])}, id="unequal columns"),
        pytest.param("test_batch.bin", CIFAR | {"image": noise((2, 32, 32, 3))}, id="image shape"),
        pytest.param("test_batch.bin", CIFAR | {"weight": noise(2)}, id="extra field"),
        pytest.param("test_batch.bin", {"image": CIFAR["image"]}, id="missing field"),
        pytest.param("a.bvecs", np.array([[-1]]), id="negative byte"),
        pytest.param("a.ivecs", np.array([[0.5]]), id="fraction"),
        pytest.param("a.ivecs", np.array([[np.nan]]), id="nan"),
        pytest.param("a.fvecs", np.array([[1e300]]), id="float32 overflow"),
        pytest.param("a.fvecs", np.array([[1j]]), id="complex"),
        pytest.param("a.fbin", noise((2, 2, 2), "f4"), id="rank"),
        pytest.param("a.idx", np.array([2**60 + 1]), id="int64 in idx"),
        pytest.param("a.npy", np.array([None]), id="objects"),
        pytest.param("a.npy", CIFAR, id="fields in npy"),
        pytest.param("a.npy", [ARRAY, ARRAY[:, :2]], id="batches differ in shape"),
        pytest.param("a.npy", [noise((1, 4)), ARRAY], id="batches differ in dtype"),
        pytest.param("a.unknown", ARRAY, id="name says nothing"),
    ],
)
def test_what_cannot_be_written_is_refused_and_the_old_file_stays(tmp_path, name, data):
    path = write(tmp_path / name, b"old")
    with pytest.raises(ValueError):
        fl.save(path, data)
    assert (os.listdir(tmp_path), path.read_bytes()) == ([name], b"old")


def test_pickles_are_not_written(tmp_path):
    with pytest.raises(ValueError, match="cifar-pickle"):
        fl.save(tmp_path / "data_batch_1", CIFAR, format="cifar-pickle")


def test_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = write(tmp_path / "a.npy", b"old")

    def failing():
        yield ARRAY
        assert path.read_bytes() == b"old"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fl.save(path, failing())
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a.npy"], b"old")
    fl.save(path, ARRAY)
    assert_same(np.load(path), ARRAY)


def test_data_is_synced_before_the_rename(tmp_path, monkeypatch):
    path, seen = write(tmp_path / "a.npy", b"old"), []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(path.read_bytes()))
    fl.save(path, ARRAY)
    assert b"old" in seen


@pytest.mark.skipif(os.name != "posix", reason="permission bits are POSIX only")
def test_new_file_has_the_usual_permissions(tmp_path):
    fl.save(tmp_path / "a.npy", ARRAY)
    assert (tmp_path / "a.npy").stat().st_mode == write(tmp_path / "b", b"").stat().st_mode


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.fvecs"])
def test_batches_are_written_in_bounded_memory(tmp_path, name):
    arrays = (np.full((256, 1024), i, "f4") for i in range(48))
    data = ({"x": array} for array in arrays) if name == "a.npz" else arrays
    _, peak = peak_memory(lambda: fl.save(tmp_path / name, data))
    last = fl.load(tmp_path / name, fields="x" if name == "a.npz" else None, rows=[48 * 256 - 1])
    (tmp_path / name).unlink()
    assert (last == 47).all()
    assert peak < 24 * 2**20
