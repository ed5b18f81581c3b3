"""Random access with `open`."""

import gzip
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecords import as_lists, numbered_columns, write_shards

import fastload as fl

ROWS = np.arange(600, dtype="int32").reshape(100, 2, 3)
LABELS = np.arange(100, dtype="uint8") % 10
KEYS = [
    slice(None),
    slice(25, 70),
    slice(None, None, -7),
    slice(90, 500),
    slice(5, 5),
    [99, 0, 29, 30, 31, 31, -1],
    np.int32([64, 63, 2]),
    np.uint8([7]),
    np.int64([]),
]


@pytest.fixture
def shards(tmp_path):
    paths = [tmp_path / f"{i}.npy" for i in range(4)]
    for path, part in zip(paths, np.split(ROWS, [30, 30, 31]), strict=True):
        np.save(path, part)
    return paths


@pytest.fixture(params=["files", "mmap", "gzip", "big-endian", "memory"])
def ds(request, shards):
    for path in shards:
        if request.param == "gzip":
            path.write_bytes(gzip.compress(path.read_bytes()))
        elif request.param == "big-endian":
            np.save(path, np.load(path).astype(">i4"))
    source = ROWS.copy() if request.param == "memory" else shards
    with fl.open(source, mmap=request.param == "mmap") as dataset:
        yield dataset


@pytest.fixture(params=["files", "mmap", "memory"])
def examples(request, tmp_path):
    paths = write_shards(tmp_path, [30, 0, 1, 69])
    source = fl.load(paths) if request.param == "memory" else paths
    with fl.open(source, mmap=request.param == "mmap") as dataset:
        yield dataset


def test_array_dataset_is_indexed_like_numpy(ds):
    assert (len(ds), ds.schema) == (100, (np.dtype("int32"), (2, 3)))
    for key in [0, 30, -1, np.int64(31), *KEYS]:
        assert_array_equal(ds[key], ROWS[key], strict=True)


def test_example_dataset_is_indexed_like_numpy(examples):
    for key in KEYS:
        assert as_lists(examples[key]) == numbered_columns(np.arange(100)[key].tolist())


def test_one_example_is_a_number_bytes_and_an_array(examples):
    record = examples[31]
    assert (record["id"], record["name"]) == (31, b"r31")
    assert_array_equal(record["tokens"], np.int64([0, 1, 2]), strict=True)


def test_schema_marks_strings_and_variable_axes(examples):
    int64 = np.dtype("int64")
    assert examples.schema == {"id": (int64, ()), "name": (bytes, ()), "tokens": (int64, (None,))}


def test_format_is_the_name_or_the_layout(shards):
    layout = fl.Layout("u1")
    with fl.open(shards) as detected, fl.open(bytes(4), format=layout) as declared:
        assert (detected.format, declared.format) == ("npy", layout)


@pytest.mark.parametrize("key", [100, -101, [0, 100], np.uint64([2**64 - 1])], ids=str)
def test_index_out_of_range_is_an_index_error(shards, key):
    with fl.open(shards) as ds, pytest.raises(IndexError):
        ds[key]


def test_results_belong_to_the_caller(ds):
    first = ds[:10]
    assert first.flags.carray
    first[:] = -1
    assert_array_equal(ds[:10], ROWS[:10])
    assert (first == -1).all()


def test_take_fills_a_view_and_nothing_else(ds):
    canvas = np.full((3, 4, 3), -1, "int32")
    view = canvas[::-1, 1:3]
    assert ds.take([70, 2, 30], out=view) is view
    assert_array_equal(view, ROWS[[70, 2, 30]])
    assert (canvas[:, [0, 3]] == -1).all()
    with pytest.raises(ValueError, match="shape"):
        ds.take([1], out=view)


def test_take_fills_a_dict_of_named_columns(tmp_path):
    out = {"id": np.zeros(2, "int64")}
    with fl.open(write_shards(tmp_path, [5, 5]), fields=["id"]) as ds:
        assert ds.take([9, 1], out=out)["id"] is out["id"]
    assert out["id"].tolist() == [9, 1]


@pytest.mark.parametrize("in_memory", [False, True])
def test_convert_and_bounds_apply_as_records_are_read(shards, in_memory):
    options = {"convert": fl.Convert("float32", divide=255), "bounds": (0, 598)}
    with fl.open(ROWS if in_memory else shards, **options) as ds:
        assert ds.schema == (np.dtype("float32"), (2, 3))
        assert_array_equal(ds[[98, 3]], ROWS[[98, 3]].astype("float32") / 255, strict=True)
        with pytest.raises(fl.CheckError):
            ds[99]


def test_dict_of_sources_gives_columns_of_equal_length(shards, tmp_path):
    np.save(tmp_path / "labels.npy", np.arange(100))
    with fl.open({"x": shards, "y": tmp_path / "labels.npy"}) as ds:
        assert as_lists(ds[[40, 2]]) == {"x": ROWS[[40, 2]].tolist(), "y": [40, 2]}
    with pytest.raises(ValueError, match="100"):
        fl.open({"x": shards[0], "y": tmp_path / "labels.npy"})


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("cifar10", {"image": np.resize(ROWS, (100, 3, 32, 32)).astype("u1"), "label": LABELS}),
        ("rsv", {"image": np.resize(ROWS, (100, 784)).astype("u1"), "label": LABELS}),
        ("npz", {"image": ROWS, "label": LABELS}),
        ("groundtruth", {"ids": ROWS[:, 0], "distances": ROWS[:, 1].astype("f4")}),
        ("idx", ROWS),
        ("ivecs", ROWS[:, 0]),
        ("ibin", ROWS[:, 0]),
    ],
)
def test_every_format_opens(tmp_path, format, data):
    fl.save(tmp_path / "data", data, format=format)
    rows = [99, 0, 41, 42]
    expected = {k: v[rows] for k, v in data.items()} if isinstance(data, dict) else data[rows]
    with fl.open(tmp_path / "data", format=format) as ds:
        np.testing.assert_equal(ds[rows], expected)


def test_closed_dataset_refuses_reads_and_can_be_closed_again(ds):
    ds.close()
    with pytest.raises(ValueError, match="closed"):
        ds[0]
    ds.close()


def test_leaving_the_with_block_closes(shards):
    with fl.open(shards) as ds:
        pass
    with pytest.raises(ValueError, match="closed"):
        ds.take([0])


def test_pickle_holds_paths_rather_than_data(tmp_path, monkeypatch):
    write_shards(tmp_path, [5000])
    monkeypatch.chdir(tmp_path)
    with fl.open("part-0.tfrecord", fields="id", convert="int16") as ds:
        pickled = pickle.dumps(ds)
    assert len(pickled) < 5000
    monkeypatch.chdir(tmp_path.parent)
    with pickle.loads(pickled) as copy:
        assert_array_equal(copy[[4999, 0]], np.int16([4999, 0]), strict=True)


def test_every_kind_of_dataset_pickles(ds):
    with pickle.loads(pickle.dumps(ds)) as copy:
        assert_array_equal(copy[:], ROWS)


def test_threads_share_one_dataset(tmp_path):
    requests = np.random.default_rng(0).integers(0, 900, (64, 50)).tolist()
    with fl.open(write_shards(tmp_path, [3] * 300)) as ds, ThreadPoolExecutor(8) as pool:
        results = [as_lists(batch) for batch in pool.map(ds.take, requests)]
    assert results == [numbered_columns(rows) for rows in requests]


def test_threads_that_open_and_evict_the_same_files_get_right_rows(tmp_path):
    for k in range(120):
        np.save(tmp_path / f"{k}.npy", np.array([k]))
    rows = [list(range(120))] * 400
    with fl.open(tmp_path / "*.npy") as ds, ThreadPoolExecutor(8) as pool:
        assert [batch.tolist() for batch in pool.map(ds.take, rows)] == rows
