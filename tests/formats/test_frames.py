"""Tables that other libraries hold or write: `datasets`, pandas, polars and DuckDB."""

import io
import pickle

import numpy as np
import pytest

import fastload as fl

pa = pytest.importorskip("pyarrow")
from arrow_tables import as_lists, ipc  # noqa: E402

COLUMNS = {"id": [1, 2, 3], "text": ["a", "é" * 20, ""], "ids": [[1], [], [2, 3]]}


def test_a_table_is_not_copied():
    values = np.arange(4)
    ds = fl.open(pa.table({"x": values}))
    values[2] = 9
    assert ds[2]["x"] == 9
    assert pickle.loads(pickle.dumps(ds))[2]["x"] == 9


def test_pandas_frames_and_feather(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(COLUMNS).astype({"text": "category"})
    frame.to_feather(tmp_path / "a.feather")
    assert as_lists(fl.load(frame)) == as_lists(fl.load(tmp_path / "a.feather")) == COLUMNS
    frame["odd"] = [object(), 1, "a"]
    assert fl.open(frame[frame.id > 1], fields="id")[:].tolist() == [2, 3]
    with pytest.raises(ValueError, match="fields="):
        fl.open(frame)


def test_polars_frames_and_files(tmp_path):
    frame = pytest.importorskip("polars").DataFrame(COLUMNS)
    frame.write_ipc(tmp_path / "a.arrow", compression="zstd")
    frame.write_ipc_stream(tmp_path / "b.arrow")
    for source in frame, tmp_path / "a.arrow", tmp_path / "b.arrow":
        assert as_lists(fl.open(source)[[0, 1, 2]]) == COLUMNS


def test_duckdb_results():
    duckdb = pytest.importorskip("duckdb")
    table = pa.table(duckdb.sql("select range as id, map {'k': range} as tags from range(2)"))
    want = {"id": [0, 1], "tags.key": [["k"], ["k"]], "tags.value": [[0], [1]]}
    assert as_lists(fl.load(table)) == as_lists(fl.load(ipc(table))) == want


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture(scope="module")
def saved(datasets, tmp_path_factory):
    pillow = pytest.importorskip("PIL.Image")

    def png(grey):
        file = io.BytesIO()
        pillow.new("RGB", (4, 4), (grey,) * 3).save(file, "png")
        return {"bytes": file.getvalue(), "path": None}

    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog"]),
        "grid": datasets.Array2D((2, 3), "int16"),
        "steps": datasets.Array2D((None, 2), "float32"),
        "pair": datasets.Sequence(datasets.Value("int8"), length=2),
        "messages": [{"role": datasets.Value("string")}],
    }
    columns = {
        "image": [png(k) for k in range(6)],
        "label": [0, 1, 1, 0, -1, 1],
        "grid": np.arange(36).reshape(6, 2, 3),
        "steps": [np.full((k + 1, 2), k) for k in range(6)],
        "pair": [[k, -k] for k in range(6)],
        "messages": [[{"role": "user"}] * k for k in range(6)],
    }
    train = datasets.Dataset.from_dict(columns, datasets.Features(features))
    folder = tmp_path_factory.mktemp("saved")
    splits = datasets.DatasetDict(train=train, test=train.select([0]))
    splits.save_to_disk(folder, num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(folder / "train").map(lambda _: {"label": 0})  # leaves cache-*.arrow
    return folder


@pytest.mark.slow
def test_a_saved_folder_has_its_features(saved):
    ds = fl.open(saved / "train", convert={"image": fl.Image(4)})
    assert ds.schema == {
        "image": (np.uint8, (3, 4, 4)),
        "label": (np.int64, ()),
        "grid": (np.int16, (2, 3)),
        "steps": (np.float32, (None, 2)),
        "pair": (np.int8, (2,)),
        "messages.role": (str, (None,)),
    }
    batch = ds[[4, 1]]
    assert batch["image"][:, 0, 0, 0].tolist() == [4, 1]
    assert batch["grid"].tolist() == np.arange(36).reshape(6, 2, 3)[[4, 1]].tolist()
    assert batch["steps"].tolist() == [[[4, 4]] * 5, [[1, 1]] * 2]
    assert ds[:]["label"].tolist() == [0, 1, 1, 0, -1, 1]
    assert ds.shuffled().select([1]).classes == ["cat", "dog"]
    assert fl.open(saved / "train", fields="messages").classes is None
    assert fl.verify(saved / "train", images=True) == fl.Report(6, [])
    with pytest.raises(ValueError, match=r"2 splits.*test.*train"):
        fl.open(saved)


@pytest.mark.slow
def test_a_dataset_is_followed_and_pickles_as_its_files(datasets, saved, tmp_path):
    live = datasets.load_from_disk(saved / "train").select([5, 0, 3]).rename_column("pair", "two")
    ds = fl.open(live.remove_columns("image"))
    assert ds[:]["two"].tolist() == [[5, -5], [0, 0], [3, -3]]
    assert ds.select_fields("label").classes == ["cat", "dog"]
    assert list(fl.open(live.with_format("numpy", ["label"])).schema) == ["label"]
    datasets.Dataset.from_dict({"x": np.arange(50_000)}).save_to_disk(tmp_path)
    stored = pickle.dumps(fl.open(datasets.load_from_disk(tmp_path).select([7, 3])))
    assert len(stored) < 10_000
    assert pickle.loads(stored)[:]["x"].tolist() == [7, 3]
    with pytest.raises(ValueError, match="transform"):
        fl.open(live.with_transform(dict))
    with pytest.raises(ValueError, match="splits"):
        fl.open(datasets.load_from_disk(saved))


@pytest.mark.slow
def test_nulls_that_a_dataset_has_filtered_out_are_no_error(datasets):
    live = datasets.Dataset.from_dict({"x": [1, None, 3]}).filter(lambda row: row["x"] is not None)
    assert fl.load(live, fields="x").tolist() == [1, 3]


def test_an_image_with_only_a_path_is_an_error():
    table = pa.table({"image": [{"bytes": b"a", "path": None}, {"bytes": None, "path": "b.png"}]})
    with pytest.raises(fl.FormatError, match=r"record 1: field 'image'.*only a path"):
        fl.open(ipc(table))
    with pytest.raises(fl.FormatError, match="only a path"):
        fl.load(ipc(table), fill=0)
    assert fl.load(table, fill={"image": 0})["image"].tolist() == [b"a", b""]
    with_null = pa.table({"image": pa.array([None], table["image"].type)})
    assert fl.load(ipc(with_null), fill=0)["image"].tolist() == [b""]


def test_a_field_becomes_a_dask_array(tmp_path):
    pytest.importorskip("dask.array")
    import fastload.dask

    fl.save(tmp_path / "a.arrow", {"x": np.arange(12).reshape(6, 2), "name": list("abcdef")})
    assert fastload.dask.to_array(fl.open(tmp_path / "a.arrow", fields="x")).sum().compute() == 66
