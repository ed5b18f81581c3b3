"""Several views of one image."""

import pickle

import numpy as np
import pytest
from encoded import batch_of, encode, noise, strings

import fastload as fl

PIXELS = noise(12, 30, 40, 3)
JPEGS = [encode(each, "JPEG") for each in PIXELS]
CROP = {"size": 16, "crop": "random-resized", "flip": True}
BOTH = dict.fromkeys("ab", fl.Image(**CROP))


def all_differ(first, second):
    return (first != second).any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("channels_last", [False, True])
def test_views_are_independent_and_the_first_is_the_usual_crop(channels_last):
    options = CROP | {"channels_last": channels_last, "convert": "float32"}
    one, three = (batch_of(JPEGS, fl.Image(**options, views=k)) for k in (None, 3))
    assert three.shape == (12, 3, *one.shape[1:])
    assert np.array_equal(three[:, 0], one)
    assert all(all_differ(three[:, k], three[:, k - 1]) for k in range(3))
    assert np.array_equal(batch_of(JPEGS, fl.Image(**options, views=1)), one[:, None])


def test_views_of_a_jpeg_are_those_of_its_whole_decoding():
    image = fl.Image(**CROP, scale=(0.01, 0.3), views=4, interpolation="bicubic")
    whole = batch_of(JPEGS, fl.Image(channels_last=True))
    assert np.array_equal(batch_of(JPEGS, image), batch_of(whole, image))


@pytest.mark.parametrize("kind", ["array", "strings", "npy", "tfrecord"])
def test_one_column_under_two_names_gives_two_views(tmp_path, kind):
    source = PIXELS if kind in ("array", "npy") else strings(JPEGS)
    if kind in ("npy", "tfrecord"):
        fl.save(path := tmp_path / f"a.{kind}", source if kind == "npy" else {"image": source})
        source = path
    ds = fl.open({"a": source, "b": source}, convert=BOTH)
    batch, fresh = next(iter(ds.batches(12))), ds[:]
    assert all_differ(batch["a"], batch["b"])
    assert all_differ(fresh["a"], fresh["b"])
    assert np.array_equal(next(iter(pickle.loads(pickle.dumps(ds)).batches(12)))["b"], batch["b"])
    assert np.array_equal(batch["a"], batch_of({"a": source}, fl.Image(**CROP))["a"])


def test_one_field_of_a_dataset_under_two_names_gives_two_views():
    ds = fl.open({"image": strings(JPEGS), "copy": strings(JPEGS)}).shuffled()
    image, copy = ds.select_fields("image"), ds.select_fields("copy")
    columns = {"a": image, "b": ds.select_fields("image"), "copy": copy}
    convert = dict.fromkeys(columns, fl.Image(**CROP))
    for both in fl.open(columns, convert=convert), fl.open(columns).convert(convert):
        batch = both[:]
        assert all_differ(batch["a"], batch["b"])
        assert np.array_equal(batch["a"], batch["copy"])
    assert np.array_equal(
        next(iter(both.select_fields("b").batches(12))), next(iter(both.batches(12)))["b"]
    )


def test_two_results_of_one_function_stay_aligned():
    pairs = fl.open(PIXELS).map(lambda pixels: {"a": pixels, "b": pixels.copy()})
    batch = pairs.convert(BOTH)[:]
    assert np.array_equal(batch["a"], batch["b"])


def test_one_list_of_files_under_two_names_gives_two_views(tmp_path):
    for k, data in enumerate(JPEGS):
        (tmp_path / f"{k}.jpg").write_bytes(data)
    batch = batch_of({"a": tmp_path, "b": tmp_path}, BOTH, format="files")
    assert all_differ(batch["a"], batch["b"])


def test_images_of_unequal_counts_still_load_side_by_side(tmp_path):
    np.savez(path := tmp_path / "a.npz", train=PIXELS, test=PIXELS[:5])
    convert = dict.fromkeys(["train", "test"], fl.Image(8))
    assert [len(each) for each in fl.load(path, convert=convert).values()] == [12, 5]


def test_shape_that_hides_its_channels_is_not_guessed():
    with pytest.raises(ValueError, match=r"\(3, 8, 3\) could be .* channels_last="):
        fl.open(noise(2, 3, 8, 3), convert=fl.Image())
