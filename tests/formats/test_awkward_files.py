"""Valid files that are written in an unusual way, or that differ from the shards beside them."""

import gzip
import io
import pickle
import struct
import warnings
import zipfile

import numpy as np
import pytest
from handmade import assert_same, cifar10_columns, noise, npy, npy_with_header, npz, vecs, write

import fastload as fl


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("kind", ["<U", ">U", "S"])
def test_strings_that_differ_in_width_get_the_widest(method, kind):
    words = [[["a", "bc"]] * 2, [["horse", ""]], [["x", "y"]] * 3]
    parts = [np.array(each, f"{kind}{n}") for each, n in zip(words, (2, 5, 1), strict=True)]
    shards, want = [npz({"s": p, "y": noise(len(p))}, method) for p in parts], np.concatenate(parts)
    assert_same(fl.load(shards)["s"], want)
    assert_same(fl.load([gzip.compress(npy(part)) for part in parts]), want)
    for rows in ([5, 0, 2, 0], slice(1, 5), [0, 4]):
        out = np.full((2, len(want[rows])), "zzzzz", want.dtype).T
        assert_same(fl.load(shards, fields="s", rows=rows, out=out).copy(), want[rows])
    with fl.open(shards) as ds:
        assert_same(np.concatenate([batch["s"] for batch in ds.batches(4)]), want)
        assert_same(ds.windows(2, step=1)[[2, 0]]["s"], np.stack([want[3:5], want[:2]]))


def test_members_that_are_no_arrays_are_left_out():
    file = io.BytesIO(npz({"x": noise(3)}))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("meta.json", '{"a": 1}')
        archive.writestr("._x.npy", b"\0\5\x16\7\0\2\0\0")
    assert_same(fl.load(file.getvalue()), {"x": noise(3)})
    assert fl.verify(file.getvalue()).ok


def test_shards_need_agree_only_about_what_is_selected():
    extras = [{"notes": np.array(["a"])}, {"notes": np.array([{}])}, {"other": noise(1)}]
    shards = [npz({"x": noise(2), **extra}) for extra in extras]
    assert_same(fl.load(shards, fields="x"), np.tile(noise(2), 3))
    with pytest.raises(fl.FormatError, match="must agree"):
        fl.load(shards[::2], fields=["x", "notes"])


def test_scalar_member_that_stops_open_is_named():
    with pytest.raises(ValueError, match="'version' has rank 0"):
        fl.open(npz({"x": noise(2), "version": 1}))


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("as_labels", [np.ndarray.tolist, list, np.array])
@pytest.mark.parametrize("key", [str, str.encode])
def test_cifar_pickled_by_python_3_loads(protocol, as_labels, key):
    want = cifar10_columns(120 if as_labels is list and key is str else 2)
    batch = {
        "filenames": [b"\xe9%d.png" % k for k in range(200)] + [b""],
        "data": want["image"].reshape(-1, 3072),
        "labels": as_labels(want["label"].astype("i8")),
    }
    assert_same(fl.load(pickle.dumps({key(k): v for k, v in batch.items()}, protocol)), want)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("side", [32, 64])
def test_downsampled_imagenet_loads(protocol, side):
    images = noise((3, 3, side, side))
    data = np.asfortranarray(images.reshape(3, -1))
    batch = {"data": data, "labels": [1, 256, 1000], "mean": np.ones(4), "scale": 0.5}
    want = {"image": images, "label": np.array([1, 256, 1000], "i8")}
    assert_same(fl.load(pickle.dumps(batch, protocol)), want)


def test_pickle_cannot_choose_a_codec_or_multiply_a_string():
    start = b"\x80\2}c_codecs\nencode\nq\0X\xe8\3\0\0" + b"a" * 1000 + b"q\1"
    with pytest.raises(fl.FormatError, match="opcodes"):
        fl.load(start + b"h\0h\1U\3hex\x86R.")
    with pytest.raises(fl.LimitError):
        fl.load(start + b"h\0h\1U\6latin1\x86R" * 20 + b".")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("rows", [None, [4, 1]])
@pytest.mark.parametrize("count", [5, 5000])
def test_second_array_in_a_file_is_refused(tmp_path, pack, rows, count):
    first = noise(count, "f4")
    path = write(tmp_path / "a.npy", pack(npy(first) + npy(noise(3))))
    with pytest.raises(fl.FormatError, match=f"a.npy.*{len(npy(first)):,}.*another array"):
        fl.load(path, rows=rows)
    assert_same(fl.load(pack(npy(first) + bytes(200)), rows=rows), first[rows or slice(None)])


def test_numpy_scalars_in_a_header_are_understood():
    text = "{'descr': [(np.str_('a'), '|u1')], 'fortran_order': np.False_, 'shape': (%s, 1)}"
    got = fl.load(npy_with_header(text % "np.int64(3)", b"abc"))
    assert got["a"].tolist() == [[97], [98], [99]]
    for shape in ("np.ones(3)", "np.int64(3, 4)", "np.int64(" * 5000):
        with pytest.raises(fl.FormatError):
            fl.load(npy_with_header(text % shape, b"abc"))


@pytest.mark.parametrize("order", "<>")
def test_nested_subarray_dtypes_load(order):
    dtype = np.dtype([("k", "u1"), ("a", (f"{order}i4", (2,)), (3,))])
    array = np.frombuffer(noise(4 * dtype.itemsize).tobytes(), dtype)
    want = np.load(io.BytesIO(npy(array)))["a"].tolist()
    assert fl.load(npy(array))["a"].tolist() == want
    for fields in (dtype, [("k", "u1"), ("a", dtype["a"])]):
        assert fl.load(array.tobytes(), format=fl.Layout(fields))["a"].tolist() == want


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_shards_of_different_widths_join_once_converted(pack):
    parts = [noise(5, "u2"), noise(4, "u4"), noise(3, "u2")]
    shards, want = [pack(npy(part)) for part in parts], np.concatenate(parts).astype("i8")
    assert_same(fl.load(shards, convert="int64"), want)
    with fl.open(shards, convert="int64") as ds:
        assert_same(ds[[11, 6, 0]], want[[11, 6, 0]])
    with pytest.raises(fl.FormatError, match="uint32"):
        fl.load(shards)


def test_cached_index_does_not_hide_missing_records(tmp_path, cache):
    fields, header = [("n", "<u4"), ("v", "u1", ("n",))], [("count", "<u4")]
    path = write(tmp_path / "a", struct.pack("<I", 2001) + (b"\0\4\0\0" + bytes(1024)) * 2000)
    with fl.open(path, format=fl.Layout(fields, header=header)) as ds:
        assert len(ds) == 2000
    assert any(cache.iterdir())
    with pytest.raises(fl.FormatError, match="promises 2,001"):
        fl.open(path, format=fl.Layout(fields, header=header, count="count"))


@pytest.mark.parametrize("read", [fl.load, fl.open])
def test_paired_shards_that_are_out_of_step_are_refused(tmp_path, read):
    for k, (images, labels) in enumerate([(2, 2), (3, 5), (5, 3)]):
        write(tmp_path / f"x{k}.fvecs.gz", gzip.compress(vecs(noise((images, 4), "f4"))))
        write(tmp_path / f"y{k}.npy", npy(noise(labels)))
        write(tmp_path / f"z{k}.npy", npy(noise(images)))
    x, y, z = (str(tmp_path / f"{name}*") for name in "xyz")
    with pytest.raises(fl.FormatError, match=r"y1\.npy.* 5 records.*x1\.fvecs.* 3"):
        read({"x": x, "y": y})
    with warnings.catch_warnings(action="error"):
        read({"x": x, "z": z, "whole": npy(noise(10))})


@pytest.mark.parametrize(
    "values", [np.array([b"a\0b", b"\0c"]), np.array(["é\0b", ""]), np.array([1, 2], ">i4")]
)
def test_arrow_gets_whole_values(values):
    pytest.importorskip("pyarrow")
    assert fl.Ragged(values, [0, 2]).to_arrow().to_pylist() == [values.tolist()]


def test_large_compressed_shards_keep_their_order_and_the_first_fault_is_named(tmp_path):
    parts = [np.random.default_rng(k).integers(256, size=250_000, dtype="u1") for k in range(4)]
    paths = [write(tmp_path / f"{k}.gz", gzip.compress(npy(p), 1)) for k, p in enumerate(parts)]
    assert_same(fl.load(paths, threads=4), np.concatenate(parts))
    for k in (1, 3):
        write(paths[k], gzip.compress(npy(parts[k]).replace(b"descr", b"wrong"), 1))
    with pytest.raises(fl.FormatError, match=r"1\.gz"):
        fl.load(paths, threads=4)
