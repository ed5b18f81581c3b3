"""Datasets in a dict of sources, and any object with `__len__` and `__getitem__`."""

import multiprocessing
import os
import pickle
import time

import numpy as np
import pytest

import fastload as fl

ARRAY = np.arange(120, dtype="i2").reshape(40, 3)
ROWS = [7, 39, 7, 0, 8]


class Squares:
    def __len__(self):
        return 10

    def __getitem__(self, row):
        assert type(row) is int
        return {"n": row, "square": np.full(2, row**2), "name": f"#{row}", "ones": [1] * row}


class SharedFile:
    """Two threads in it at once would read each other's rows."""

    def __len__(self):
        return 24

    def __getitem__(self, row):
        self.position = row
        time.sleep(0.001)
        return self.position


def noise(_, rng):
    return rng.random()


def test_an_object_gives_columns_that_can_be_chosen_converted_and_checked():
    ds = fl.open(Squares(), fields=["ones", "name", "square"], convert={"square": "f4"})
    batch = pickle.loads(pickle.dumps(ds))[[3, 0]]
    assert {name: column.tolist() for name, column in batch.items()} == {
        "ones": [[1, 1, 1], []],
        "name": ["#3", "#0"],
        "square": [[9, 9], [0, 0]],
    }
    assert batch["square"].dtype == np.float32
    assert fl.open(Squares(), fields="name", convert=bytes)[1] == b"#1"
    assert fl.open(Squares()).lengths("ones").tolist() == list(range(10))
    with pytest.raises(fl.CheckError, match="outside the bounds"):
        fl.open(Squares(), fields="n", bounds=(0, 8))[:]


def test_a_list_of_numbers_or_dicts_is_records_and_one_of_strings_is_paths():
    ds = fl.open({"label": [3, 1], "tokens": [[], [4, 5]]})
    assert [ds[:][name].tolist() for name in ds.schema] == [[3, 1], [[], [4, 5]]]
    assert fl.open([{"x": "a"}, {"x": "b"}])[1] == {"x": "b"}
    with pytest.raises(FileNotFoundError):
        fl.open(["a", "b"])


def test_an_error_in_an_object_names_the_row():
    class Faulty(Squares):
        def __getitem__(self, row):
            return {0: 1, 1: 2.5}[row]

    ds = fl.open(Faulty())
    with pytest.raises(ValueError, match=r"Faulty.* row 1: .*float64"):
        ds[:2]
    with pytest.raises(KeyError, match=r"Faulty.* row 6"):
        ds[6]


def test_one_thread_at_a_time_uses_an_object():
    source = SharedFile()
    ds = fl.open({"a": source, "b": source}, threads=4)
    for name in "ab":
        assert np.concatenate([b[name] for b in ds.batches(2)]).tolist() == list(range(24))


def test_an_array_like_object_is_read_a_batch_at_a_time():
    class Lazy:
        shape, dtype, keys = ARRAY.shape, ARRAY.dtype, []

        def __len__(self):
            return 40

        def __getitem__(self, key):
            self.keys.append(key)
            return ARRAY[key]

    ds = fl.open(Lazy())
    assert (ds[ROWS].tolist(), ds[3:9].tolist()) == (ARRAY[ROWS].tolist(), ARRAY[3:9].tolist())
    assert (Lazy.keys[0].tolist(), Lazy.keys[1:]) == ([0, 7, 8, 39], [slice(3, 9)])


def require_same_everywhere(source):
    """In this process, on threads, in a pickle, and after a fork."""
    ds = fl.open(source, convert="i8", threads=3)

    def check():
        assert ds[ROWS].tolist() == ARRAY[ROWS].tolist()
        for batch in ds.numbered().batches(6, shuffle=True):
            assert batch["data"].tolist() == ARRAY[batch["row"]].tolist()

    check()
    assert ds[:0].shape == (0, 3)
    assert pickle.loads(pickle.dumps(ds))[::-1].tolist() == ARRAY[::-1].tolist()
    if hasattr(os, "fork"):
        child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0


forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@forks
def test_hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=ARRAY.astype(">i2"), chunks=(8, 3), compression="gzip")
        file["name"] = [f"é{k}" for k in range(40)]
        rows = file.create_dataset("rows", (40,), h5py.vlen_dtype("i4"))
        for k in range(40):
            rows[k] = np.arange(k % 3)
    with h5py.File(tmp_path / "a.h5") as file:
        require_same_everywhere(file["x"])
        batch = fl.open(file, convert={"name": str})[ROWS]
    assert batch["name"].tolist() == [f"é{k}" for k in ROWS]
    assert batch["rows"].tolist() == [list(range(k % 3)) for k in ROWS]


@forks
def test_zarr(tmp_path):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array(tmp_path / "x", shape=ARRAY.shape, dtype="i2", chunks=(8, 2))
    array[:] = ARRAY
    require_same_everywhere(array)
    names = zarr.create_array(tmp_path / "names", shape=(3,), dtype=str)
    names[:] = ["a", "", "é"]
    assert fl.open(names)[[2, 0]].tolist() == ["é", "a"]


def test_a_series_is_read_by_position_and_not_by_label():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": [5, 6, 7], "s": ["a", "b", "c"]}, index=[2, 0, 1])
    batch = fl.open({"n": frame["n"], "s": frame["s"]})[[0, 2]]
    assert (batch["n"].tolist(), batch["s"].tolist()) == ([5, 7], ["a", "c"])


def test_a_pyarrow_array_gives_its_items_and_refuses_a_null():
    pyarrow = pytest.importorskip("pyarrow")
    ds = fl.open(pyarrow.chunked_array([[[1], []], [None]]))
    assert ds[:2].tolist() == [[1], []]
    with pytest.raises(ValueError, match=r"row 2.*None is not a list"):
        ds[2]


@forks
@pytest.mark.slow
def test_torch():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(ARRAY)
    require_same_everywhere(tensor)
    require_same_everywhere(torch.utils.data.Subset(tensor, range(40)))
    stacked = fl.open(torch.utils.data.StackDataset(x=tensor, y=range(40)))
    assert stacked[ROWS]["x"].tolist() == ARRAY[stacked[ROWS]["y"]].tolist()
    with pytest.raises(ValueError, match="Give a dict"):
        fl.open(torch.utils.data.TensorDataset(tensor, tensor))

    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return 20

        def __getitem__(self, row):
            return torch.rand(2, requires_grad=True)

    ds = fl.open(Augmented(), threads=3)

    def run(prefetch):
        torch.manual_seed(0)
        return [(b.tolist(), torch.rand(()).item()) for b in ds.batches(2, prefetch=prefetch)]

    assert run(3) == run(0)


def test_datasets_stand_beside_paths_and_arrays(tmp_path):
    np.save(tmp_path / "x.npy", ARRAY)
    member = fl.open(tmp_path / "x.npy").shuffled()
    expected = member[ROWS]
    sources = {"a": member, "b": tmp_path / "x.npy", "row": member.numbered(), "d": np.arange(40)}
    ds = fl.open(sources, convert={"a": "f4"})
    member.close()
    batch = pickle.loads(pickle.dumps(ds))[ROWS]
    assert (batch["a"].dtype, batch["a"].tolist()) == (np.float32, expected.tolist())
    assert batch["b"].tolist() == ARRAY[batch["row"]].tolist() == ARRAY[ROWS].tolist()


def test_a_member_must_be_one_column_of_the_same_length():
    ds = fl.open(np.arange(4))
    with pytest.raises(ValueError, match="must hold one array"):
        fl.open({"a": ds.numbered()})
    with pytest.raises(fl.FormatError, match="equal lengths"):
        fl.open({"a": ds, "b": ds.select([1])})


def test_a_mix_stays_in_step_with_the_columns_beside_it():
    mix = fl.mix([fl.open(np.arange(9)), fl.open(-np.arange(9))], [1, 1], length=6)
    batches = fl.open({"mix": mix, "copy": mix[:]}).batches(6)
    batches.set_epoch(3)
    (batch,) = batches
    assert batch["mix"].tolist() == batch["copy"].tolist()


def test_a_column_under_two_names_is_drawn_twice_but_two_of_a_record_agree():
    drawn = fl.open(np.arange(8)).map(noise)
    (batch,) = fl.open({"a": drawn, "b": drawn}).batches(8)
    assert not set(batch["a"]) & set(batch["b"])
    pair = drawn.map(lambda x: {"x": x, "y": -x})
    (batch,) = fl.open({"a": pair.select_fields("x"), "b": pair.select_fields("y")}).batches(8)
    assert batch["a"].tolist() == (-batch["b"]).tolist()
