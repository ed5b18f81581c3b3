"""A tuple or a dict in `rows`."""

import gzip
import io
import threading

import numpy as np
import pytest
from checkpoints import assert_equal, packed, values

import fastload as fl
from fastload._values.slices import byte_ranges, for_each_axis

CUBE = values(6, 5, 4)


def keys(count):
    rng = np.random.default_rng(0)
    ends = [None, None, None, -9, -3, -1, 0, 1, 2, 4, 9]
    for _ in range(count):
        steps = [rng.choice([1, 2, -1, -2]), *rng.choice([1, 1, 2, 3, 2**62], 2)]
        key = [slice(*rng.choice(ends, 2), int(step)) for step in steps]
        yield [tuple(key), tuple(key[:2]), (key[0], ..., key[2]), (..., key[2])][rng.integers(4)]
    yield from [(), (...,)]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("order", "CF")
def test_byte_ranges_are_those_that_numpy_reads(order):
    offsets = np.arange(0, 120 * 8, 8).reshape(CUBE.shape, order=order)
    for key in keys(300):
        start, shape, strides = byte_ranges(CUBE.shape, offsets.strides, for_each_axis(key, 3, ""))
        assert np.array_equal(start + np.tensordot(strides, np.indices(shape), 1), offsets[key])


SOURCES = {
    "npy": lambda: (npy(CUBE), {}),
    "fortran": lambda: (npy(np.asfortranarray(CUBE)), {}),
    "swapped": lambda: (npy(CUBE.astype(">f4")), {}),
    "gzip": lambda: (gzip.compress(npy(CUBE)), {}),
    "pipe": lambda: (io.BytesIO(npy(CUBE)), {}),
    "shards": lambda: ([npy(CUBE[:2]), npy(np.asfortranarray(CUBE[2:]))], {}),
    "layout": lambda: (
        b"".join(b"x" + row.tobytes() for row in CUBE),
        {"format": fl.Layout([("tag", "u1"), ("x", "<f4", (5, 4))]), "fields": "x"},
    ),
    "safetensors": lambda: (packed({"a": values(3, dtype="u1"), "x": CUBE}), {"fields": "x"}),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_tuple_reads_what_numpy_would_slice(kind):
    for number, key in enumerate(keys(40)):
        source, options = SOURCES[kind]()
        want = CUBE[key].astype("f8") if number % 2 else CUBE[key]
        out = None if number % 3 else np.zeros(want.shape[::-1], want.dtype).T
        got = fl.load(source, rows=key, convert=want.dtype, out=out, **options)
        np.testing.assert_array_equal(got, want, strict=True)
        assert out is None or got is out


def test_sub_tensor_of_vectors_still_checks_their_lengths(tmp_path):
    fl.save(path := tmp_path / "a.fvecs", wide := values(3, 40_000))
    assert np.array_equal(fl.load(path, rows=np.s_[:, -2:]), wide[:, -2:])
    with path.open("r+b") as file:
        file.seek(160_004)
        file.write(b"\7")
    with pytest.raises(fl.FormatError, match="record 1"):
        fl.load(path, rows=np.s_[:, -2:])
    with pytest.warns(fl.DataLossWarning):
        assert np.array_equal(fl.load(path, rows=np.s_[:, -2:], on_error="skip"), wide[::2, -2:])


def test_dict_gives_each_field_its_rows_and_leaves_others_whole(tmp_path):
    arrays = {"a": CUBE, "b": values(9), "c": values(2, 2), "d": np.array(3)}
    np.savez(tmp_path / "a.npz", **arrays)
    rows = {"a": np.s_[1:, :, 2:], "b": [8, 0]}
    for source in tmp_path / "a.npz", packed(arrays):
        got = fl.load(source, rows=rows)
        assert_equal(got, {name: array[rows.get(name, ...)] for name, array in arrays.items()})
        with pytest.raises(ValueError, match="'d' has rank 0"):
            fl.load(source, rows={"d": slice(1)})
        with pytest.raises(ValueError, match="'z', which is no field"):
            fl.load(source, rows={"z": slice(1)})


def test_dict_works_on_a_pipe_and_beside_ragged_fields(tmp_path):
    layout, data = fl.Layout([("a", "u1", 2), ("b", "u1")]), io.BytesIO(bytes(range(9)))
    got = fl.load(data, format=layout, rows={"a": np.s_[:, 1:]})
    assert got["a"].tolist() == [[1], [4], [7]] and got["b"].tolist() == [2, 5, 8]
    fl.save(path := tmp_path / "a.tfrecord", {"x": values(2, 3), "s": [b"a", b"bc"]})
    got = fl.load(path, rows={"x": [1]})
    assert np.array_equal(got["x"], values(2, 3)[1:]) and list(got["s"]) == [b"a", b"bc"]
    with pytest.raises(ValueError, match="only choose among whole records"):
        fl.load(path, rows={"x": np.s_[:, :1]})


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((2, 5), r"slice\(a, b\)"),
        (np.s_[..., ...], "at most one"),
        (np.s_[:, :, :, :], "rank 3"),
        (np.s_[:, ::-1], "negative step"),
        (np.s_[:, :1.5], "integers"),
        (np.s_[:, ::0], "zero"),
    ],
)
def test_bad_tuple_is_refused(key, message):
    with pytest.raises(ValueError, match=message):
        fl.load(npy(CUBE), rows=key)


def test_files_that_disagree_are_refused_even_if_their_sub_tensors_agree():
    with pytest.raises(fl.FormatError, match="must agree"):
        fl.load([npy(values(2, 3)), npy(values(2, 4))], rows=np.s_[:, :2])
    with pytest.raises(ValueError, match="vary in size"):
        fl.load([npy(np.array([["a", "b"]])), npy(np.array([["cd", "e"]]))], rows=np.s_[:, :1])


@pytest.mark.parametrize("key", [np.s_[2:4], np.s_[:, 3:5], np.s_[:, :, 256:512], np.s_[::2, ::3]])
@pytest.mark.parametrize("kind", ["npy", "safetensors"])
def test_fetched_sub_tensor_takes_little_more_than_its_own_bytes(fetched, kind, key):
    array = values(8, 8, 2048)
    source = fetched(npy(array) if kind == "npy" else packed({"x": array}))
    source.company = threading.Event()
    got = fl.load(source, rows=key, fields=None if kind == "npy" else "x")
    assert np.array_equal(got, array[key])
    assert sum(source.reads) <= got.nbytes + 2 * 4096 and len(source.readers) > 1
