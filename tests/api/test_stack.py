"""stack=True: each file is one record."""

import gzip
import pickle

import numpy as np
import pytest
from handmade import assert_same, noise, npy, npz, vecs, write
from tfrecords import numbered, tfrecord

import fastload as fl

ENCODINGS = {
    "plain": npy,
    "gzip": lambda array: gzip.compress(npy(array)),
    "fortran": lambda array: npy(np.asfortranarray(array)),
    "big-endian": lambda array: npy(array.astype(">f4")),
    "fvecs": vecs,
    "fvecs-gzip": lambda array: gzip.compress(vecs(array)),
}


def files(folder, arrays, encoding):
    suffix = "fvecs" if "fvecs" in encoding else "npy"
    return [write(folder / f"{k}.{suffix}", ENCODINGS[encoding](a)) for k, a in enumerate(arrays)]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_equal_shapes_give_an_array(tmp_path, encoding):
    arrays = noise((7, 4, 3), "f4")
    paths = files(tmp_path, arrays, encoding)
    assert_same(fl.load(paths, stack=True), arrays)
    assert_same(
        fl.load(paths, stack=True, rows=[6, 0], out=np.empty((2, 4, 3), "f4")), arrays[[6, 0]]
    )
    assert_same(pickle.loads(pickle.dumps(fl.open(paths, stack=True)))[3], arrays[3])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_first_axes_that_differ_give_a_ragged(tmp_path, encoding, shuffle):
    arrays = [np.full((n, 3), n, "f4") for n in (2, 5, 1, 3)]
    paths, want = files(tmp_path, arrays, encoding), [array.tolist() for array in arrays]
    assert fl.load(paths, stack=True).tolist() == want
    ds = fl.open(paths, stack=True, convert="int8")
    assert ds.schema == (np.dtype("int8"), (None, 3))
    got = [row for batch in ds.batches(3, shuffle=shuffle) for row in batch.tolist()]
    assert sorted(got) == sorted(want) if shuffle else got == want


def test_compressed_files_that_are_stored_differently_stay_one_record_each():
    sources = [gzip.compress(npy(np.arange(n, dtype=t))) for n, t in [(2, "<i4"), (1, ">i4")] * 2]
    assert fl.load(sources, stack=True).tolist() == [[0, 1], [0]] * 2


def test_members_of_npz_files_stack_each_in_its_own_way():
    sources = [npz({"audio": np.ones(n), "label": np.int8(n), "xy": [n, 0]}) for n in (3, 0, 2)]
    got = fl.load(sources, stack=True)
    assert got["audio"].lengths.tolist() == got["label"].tolist() == [3, 0, 2]
    assert got["xy"].tolist() == [[3, 0], [0, 0], [2, 0]]


def test_channels_count_within_the_stacked_record():
    convert = fl.Convert("f4", mean=[1, 2, 3])
    got = fl.load([npy(np.zeros((3, 2), "u1"))] * 2, stack=True, convert=convert)
    assert got.tolist() == [[[-1, -1], [-2, -2], [-3, -3]]] * 2


def test_one_file_is_one_record():
    assert fl.load(npy(np.arange(3)), stack=True).tolist() == [[0, 1, 2]]
    assert fl.load(npy(np.float32(2)), stack=True).tolist() == [2]


def test_what_cannot_be_stacked_is_refused(tmp_path):
    odd = write(tmp_path / "odd.npy", npy(np.zeros((2, 4))))
    with pytest.raises(fl.FormatError, match=r"odd\.npy"):
        fl.load([npy(np.zeros((2, 3))), odd], stack=True)
    with pytest.raises(fl.FormatError, match="truncated"):
        fl.load([npy(np.zeros(3)), npy(np.zeros(3))[:-8]], stack=True, on_error="skip")
    with pytest.raises(ValueError, match="fixed size"):
        fl.load(tfrecord(numbered([1])), stack=True)
    with pytest.raises(ValueError, match="no file"):
        fl.open(np.zeros(3), stack=True)
