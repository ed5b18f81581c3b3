"""`select_fields`, `rename`, `convert` and `lengths`."""

import io
import pickle

import numpy as np
import pytest
from image_shards import tar
from pictures import encode, random_pixels

import fastload as fl

TOKENS = [[1, 2, 3], [], [4], [5, 6, 7, 8], [9, 300]]


def ragged(rows, dtype="u2"):
    values = np.array([value for row in rows for value in row], dtype)
    return fl.Ragged(values, np.cumsum([0, *map(len, rows)]))


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "records.tfrecord"
    fl.save(path, {"tokens": ragged(TOKENS, "i8"), "label": np.arange(5), "name": [b"ab"] * 5})
    return path


@pytest.fixture
def pictures(tmp_path):
    path = tmp_path / "pictures.tar"
    members = []
    for k in range(12):
        members += [(f"{k}.png", encode(random_pixels(20, 24, 3), "PNG")), (f"{k}.cls", b"%d" % k)]
    path.write_bytes(tar(members))
    return path


def test_selected_fields_come_in_the_order_asked_for(records):
    ds = fl.open(records)
    assert list(ds.select_fields(["tokens", "label"])[:]) == ["tokens", "label"]
    assert list(ds.select_fields(iter(["label", "tokens"]))[0]) == ["label", "tokens"]
    assert ds.select_fields("tokens")[:].tolist() == TOKENS
    assert list(ds.select_fields("tokens").select_fields(["tokens"])[:]) == ["tokens"]


def test_a_field_that_is_not_selected_is_not_decoded():
    columns = {"image": fl.Strings(b"junk", [0, 4]), "label": np.array([7])}
    ds = fl.open(columns, convert={"image": fl.Image(8)})
    assert ds.select_fields("label")[:].tolist() == [7]
    with pytest.raises(fl.FormatError):
        ds[:]


def test_names_can_be_swapped_and_a_prefix_renames_its_fields():
    ds = fl.open({"a": np.arange(2), "b": ragged([[1], []]), "m.x": np.ones(2), "m.y": np.ones(2)})
    batch = ds.rename({"a": "b", "b": "a", "m.y": "y", "m": "meta"})[:]
    assert list(batch) == ["b", "a", "meta.x", "y"]
    assert (batch["b"].tolist(), batch["a"].tolist()) == ([0, 1], [[1], []])


def test_an_unnamed_array_can_be_given_a_name():
    assert fl.open(np.arange(3)).rename({None: "x"})[1] == {"x": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.select_fields("nope"), "'nope', which is no field"),
        (lambda ds: ds.select_fields([]), "at least one"),
        (lambda ds: ds.rename({"nope": "x"}), "'nope', which is no field"),
        (lambda ds: ds.rename({"label": "name"}), "would be named 'name'"),
        (lambda ds: ds.rename({"label": 3}), "old names to new ones"),
        (lambda ds: ds.convert("f4"), "must be a dict by field"),
        (lambda ds: ds.convert({"name": "f4"}), "convert and bounds work on"),
        (lambda ds: ds.lengths(), "say which field"),
        (lambda ds: ds.lengths("label"), "has no length"),
        (lambda ds: ds.lengths("nope"), "no field"),
    ],
)
def test_bad_arguments_are_refused_at_once(records, call, message):
    with pytest.raises(ValueError, match=message):
        call(fl.open(records))


def test_a_conversion_is_done_by_the_read_of_the_file(tmp_path):
    fl.save(tmp_path / "corpus", ragged(TOKENS), format="megatron")
    ds = fl.open(tmp_path / "corpus")
    rows = fl.mix([ds, ds.shuffled()], [1, 1]).pack(4).rename({"tokens": "ids"})
    converted = rows.convert({"ids": "i8"})
    assert converted[:]["ids"].dtype == np.int64
    assert converted[:]["ids"].tolist() == rows[:]["ids"].tolist()
    kinds = [[type(each) for each in view._source.lineage()] for view in (rows, converted)]
    assert kinds[0] == kinds[1]


def test_a_second_conversion_works_on_the_result_of_the_first():
    for column in np.array([2049, 3]), ragged([[2049], [3]]):
        twice = fl.open(column, convert="f2").convert(fl.Convert("f4", divide=2))[:]
        assert np.ravel(twice.tolist()).tolist() == [1024, 1.5]


def test_the_axes_of_a_window_are_those_that_are_scaled():
    windows = fl.open(np.arange(8).reshape(4, 2)).windows(2)
    scaled = windows.convert(fl.Convert("f4", mean=[0, 10]))[:]
    assert scaled.tolist() == (windows[:] - np.array([[0], [10]])).tolist()


@pytest.mark.parametrize("first", [None, {"tokens": "i4"}])
def test_a_value_that_does_not_fit_names_its_record(records, first):
    ds = fl.open(records, convert=first).select([0, 4]).convert({"tokens": "u1"})
    with pytest.raises(fl.CheckError, match=r"records.tfrecord: record 4: .* doesn't fit uint8"):
        ds[:]


def test_each_split_has_its_own_crop_and_it_is_the_one_that_open_gives(pictures):
    crops = fl.Image(8, crop="random-resized", flip=True), fl.Image(16)
    splits = fl.open(pictures).shuffled().split([8, 4])
    for k, image in enumerate(crops):
        expected = fl.open(pictures, convert={"png": image}).shuffled().split([8, 4])[k]
        view = pickle.loads(pickle.dumps(splits[k].convert({"png": image})))
        pairs = zip(view.batches(3, shuffle=True), expected.batches(3, shuffle=True), strict=True)
        for ours, theirs in pairs:
            np.testing.assert_array_equal(ours["png"], theirs["png"])


def test_crops_below_another_stage_and_a_conversion_stay_the_same(pictures):
    ds = fl.open(pictures, convert={"png": fl.Image(8, crop="random")})
    stacked = ds.convert({"__key__": str, "png": "i4"})
    plain, ours = (fl.concat([each, each]).batches(5, shuffle=True) for each in (ds, stacked))
    for expected, batch in zip(plain, ours, strict=True):
        assert batch["png"].dtype == np.int32
        np.testing.assert_array_equal(batch["png"], expected["png"])


def test_lengths_follow_every_view(records):
    ds = fl.open(records)
    view = fl.mix([ds, ds.select([3, 0])], [1, 2], length=20).shuffled().rename({"tokens": "t"})
    assert view.lengths("t").tolist() == view[:]["t"].lengths.tolist()
    assert view.convert({"name": str}).lengths("name").tolist() == [2] * 20
    assert ds.select_fields(["tokens", "label"]).lengths().tolist() == [3, 0, 1, 4, 2]
    assert ds.select_fields("tokens").pack(4).lengths("tokens").tolist() == [4, 4]
    assert ds.select([]).lengths("tokens").tolist() == []
    with pytest.raises(ValueError, match="closed"), ds:
        ds.close()
        ds.lengths("tokens")


def test_lengths_are_measured_once_for_each_content(records, monkeypatch):
    assert fl.open(records).lengths("tokens").tolist() == [3, 0, 1, 4, 2]
    assert fl.open(records).lengths("name").tolist() == [2] * 5
    ds = fl.open(records)
    with monkeypatch.context() as patch:
        patch.setattr(type(ds._source), "read", None)
        assert ds.select([4, 0]).lengths("tokens").tolist() == [2, 3]
    fl.save(records, {"tokens": ragged(TOKENS[::-1], "i8")})
    assert fl.open(records).lengths().tolist() == [2, 4, 1, 0, 3]
    assert fl.open(io.BytesIO(records.read_bytes())).lengths().tolist() == [2, 4, 1, 0, 3]
