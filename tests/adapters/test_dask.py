"""fastload.dask.to_array."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecords import flipped, write_shards

import fastload as fl

pytest.importorskip("dask.array")

from fastload.dask import to_array

ROWS = np.arange(60_000, dtype="int32").reshape(1000, 6, 10)


@pytest.fixture
def ds(tmp_path):
    for i, part in enumerate(np.split(ROWS, [300, 301])):
        np.save(tmp_path / f"{i}.npy", part)
    with fl.open(str(tmp_path / "*.npy")) as dataset:
        yield dataset


@pytest.mark.parametrize("chunks", ["auto", 128])
def test_array_has_the_datasets_values(ds, chunks):
    array = to_array(ds, chunks=chunks)
    assert (array.shape, array.dtype) == (ROWS.shape, ROWS.dtype)
    assert array.numblocks == (1 if chunks == "auto" else 8, 1, 1)
    assert_array_equal(array[250:700:3, 2].compute(), ROWS[250:700:3, 2], strict=True)


def test_graph_holds_no_data(ds):
    assert len(pickle.dumps(to_array(ds, chunks=500))) < ROWS.nbytes / 10


def test_arrays_of_one_file_under_different_conversions_are_not_confused(tmp_path):
    np.save(tmp_path / "a.npy", np.float32([4, 8]))
    with (
        fl.open(tmp_path / "a.npy") as whole,
        fl.open(tmp_path / "a.npy", convert=fl.Convert("float32", divide=4)) as quarter,
    ):
        assert (to_array(whole) - to_array(quarter)).compute().tolist() == [3, 6]


def test_each_task_reads_only_its_own_rows(tmp_path):
    (path,) = write_shards(tmp_path, [40])
    path.write_bytes(flipped(path.read_bytes(), path.read_bytes().index(b"r35")))
    with fl.open(path, format=fl.Example({"id": fl.Feature("int64")})) as ds:
        array = to_array(ds, field="id", chunks=10)
        assert array[:30].compute().tolist() == list(range(30))
        with pytest.raises(fl.FormatError):
            array.compute()


@pytest.mark.parametrize("field", [None, "label", "tokens", "name"])
def test_field_must_name_a_dense_column(tmp_path, field):
    paths = write_shards(tmp_path, [8])
    with fl.open(paths) as ds, pytest.raises(ValueError, match=field or "field"):
        to_array(ds, field=field)


@pytest.mark.slow
def test_worker_processes_of_a_cluster_read_the_files(ds, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        fl.open(write_shards(tmp_path, [50, 30, 17])) as examples,
    ):
        assert os.getpid() not in client.run(os.getpid).values()
        assert_array_equal(to_array(ds, chunks=128).sum(axis=0).compute(), ROWS.sum(axis=0))
        assert to_array(examples, field="id", chunks=20).compute().tolist() == list(range(97))
