"""`Mask` and `Boxes`, checked against the images that they follow."""

import pickle

import numpy as np
import PIL.Image
import pytest
from encoded import TO_STORED, batch_of, encode, noise, photographed, png_of, strings, with_palette

import fastload as fl

IDS = np.array([0, 15, 20], np.uint8)[noise(18, 26, stop=3)]
GREY = np.zeros((1, 18, 26), np.uint8)
CROPS = [
    {},
    {"size": 12, "resize": 14},
    {"size": (9, 31), "resize": False},
    {"size": (21, 40), "resize": 16},
    {"size": (7, 45), "crop": None, "flip": True},
    {"size": 1, "crop": "random", "pad": 20, "flip": True},
    {"size": (10, 15), "crop": "random", "pad": 6, "flip": True},
    {"size": 16, "crop": "random", "resize": 31, "pad": 5, "flip": True, "views": 3},
    {"size": (20, 28), "crop": "random-resized", "flip": True},
]


def masks_of(masks, **options):
    columns = {"image": GREY, "mask": strings(masks) if isinstance(masks, list) else masks}
    return batch_of(
        columns, {"image": fl.Image((8, 10), resize=18), "mask": fl.Mask("image", **options)}
    )["mask"]


def packed(ids, depth):
    bits = np.unpackbits(ids[..., None], axis=-1)[..., -depth:]
    return png_of(np.packbits(bits.reshape(len(ids), -1), axis=-1), ids.shape[1], depth, 0)


@pytest.mark.parametrize(
    ("data", "ids"),
    [
        (with_palette(IDS), IDS),
        (with_palette(IDS % 4), IDS % 4),
        (with_palette(IDS, transparency=0), IDS),
        (with_palette(IDS, "BMP"), IDS),
        (with_palette(IDS, "GIF", optimize=False), IDS),
        (encode(IDS), IDS),
        (encode(np.dstack([IDS, IDS + 1])), IDS),
        (encode(IDS > 0), IDS > 0),
        (encode(IDS > 0, "TIFF"), IDS > 0),
        (packed(IDS % 4, 2), IDS % 4),
        (packed(IDS % 16, 4), IDS % 16),
        (b"P5 26 18 20\n" + IDS.tobytes(), IDS),
        (encode(IDS.astype(np.uint16)), IDS),
        (encode(IDS.astype(np.int32), "TIFF"), IDS),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("dtype", [None, "int8", "int64"])
def test_mask_keeps_its_stored_ids_also_after_a_crop(data, ids, dtype):
    result = masks_of([data], convert=dtype)
    assert result.dtype == (dtype or "uint8")
    assert np.array_equal(result[0], ids[5:13, 8:18])
    assert np.array_equal(batch_of([data], fl.Mask(convert=dtype))[0], ids)


@pytest.mark.parametrize("is_encoded", [True, False])
def test_sixteen_bit_mask_keeps_its_ids_or_says_that_they_do_not_fit(is_encoded):
    ids = IDS * np.uint16(1300)
    masks = [encode(ids)] if is_encoded else ids[None]
    assert np.array_equal(masks_of(masks, convert="int32")[0], ids[5:13, 8:18])
    with pytest.raises(fl.CheckError, match=r"record 0.*'mask'.*doesn't fit uint8") as caught:
        masks_of(masks)
    assert caught.value.value == ids.flat[caught.value.index] > 255


@pytest.mark.parametrize("shape", [(18, 26), (1, 18, 26), (18, 26, 1)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i2", "int64", "float32"])
def test_arrays_of_any_type_are_masks(shape, dtype):
    ids = IDS.astype(dtype)
    assert np.array_equal(masks_of(ids.reshape(1, *shape))[0], ids[5:13, 8:18])


def test_map_of_depths_can_be_scaled():
    result = masks_of([encode(IDS * np.uint16(500))], convert=fl.Convert("float32", divide=1000))
    assert np.array_equal(result[0], IDS[5:13, 8:18] / 2)


def test_mask_is_scaled_exactly_as_pillow_scales_it():
    for height, width, *size in np.random.default_rng(0).choice([1, 2, 7, 14, 64, 224], (40, 4)):
        ids = noise(height, width)
        convert = {"image": fl.Image(size, crop=None), "mask": fl.Mask("image")}
        result = batch_of({"image": ids[None], "mask": ids[None]}, convert)["mask"]
        assert np.array_equal(result[0], PIL.Image.fromarray(ids).resize(size[::-1], 0))


@pytest.mark.parametrize("crop", CROPS, ids=str)
@pytest.mark.parametrize("has_own_orientation", [False, True])
def test_mask_matches_its_image_under_every_crop_and_orientation(crop, has_own_orientation):
    ids = noise(18, 26, stop=200) + 1
    images = [photographed(ids, k) for k in TO_STORED] * 4
    columns = {"mask": strings(images if has_own_orientation else [with_palette(ids)] * 32)}
    columns |= {"image": strings(images), "array": np.tile(ids.astype("i4"), (32, 1, 1))}
    mask = fl.Mask("image", fill=-100, convert="int16")
    image = fl.Image(**crop, mode="L", interpolation="nearest")
    batch = batch_of(columns, {"image": image, "mask": mask, "array": mask})
    pixels = batch["image"].squeeze(-3).astype(int)
    assert np.array_equal(batch["mask"], np.where(pixels, pixels, -100))
    assert np.array_equal(batch["array"], batch["mask"])


@pytest.mark.parametrize("crop", CROPS, ids=str)
@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_boxes_and_masks_cover_their_objects_under_every_crop_and_orientation(crop, kind):
    pixels = np.zeros((18, 26), np.uint8)
    pixels[3:11, 5:17] = 255
    options = {"quality": 100} if kind == "JPEG" else {}
    images = [photographed(pixels, k, kind, **options) for k in TO_STORED] * 3
    columns = {"image": strings(images), "mask": np.tile(pixels, (24, 1, 1))}
    columns["boxes"] = fl.Ragged(np.tile([5, 3, 17, 11], (24, 1)), np.arange(25))
    convert = {"mask": fl.Mask("image"), "boxes": fl.Boxes("image")}
    batch = batch_of(columns, convert | {"image": fl.Image(**crop, mode="L")})
    size = batch["mask"].shape[-2:]
    down, across = np.indices(size) + 0.5
    boxes = np.reshape(batch["boxes"].tolist(), (-1, 4))
    results = batch["image"].reshape(-1, *size), batch["mask"].reshape(-1, *size), boxes
    for image, mask, (left, top, right, bottom) in zip(*results, strict=True):
        depth = np.min([across - left, right - across, down - top, bottom - down], axis=0)
        assert (mask[depth > 0.01] == 255).all()
        assert (mask[depth < -0.01] == 0).all()
        assert (image[depth > 0.6] > 128).all()
        assert (image[depth < -0.6] < 128).all()


def boxes_of(boxes, count=2, image=None, **options):
    columns = {"image": np.zeros((count, 10, 20), np.uint8), "boxes": boxes}
    convert = {"image": image or fl.Image(20), "boxes": fl.Boxes("image", **options)}
    return batch_of(columns, convert)["boxes"]


@pytest.mark.parametrize("layout", ["rows", "flat", "nested"])
def test_boxes_are_clipped_and_none_is_dropped(layout):
    corners = np.array([[6, 1, 8, 2], [0, 0, 4, 5], [3, 9, 30, 12]])
    stored = {
        "rows": fl.Ragged(corners, [0, 0, 3]),
        "flat": fl.Ragged(corners.ravel().astype("f4"), [0, 0, 12]),
        "nested": fl.Ragged(fl.Ragged(corners.ravel(), [0, 4, 8, 12]), [0, 0, 3]),
    }[layout]
    boxes = boxes_of(stored)
    assert (boxes.values.dtype, boxes[0].shape) == (np.float32, (0, 4))
    assert boxes[1].tolist() == [[2, 2, 6, 4], [0, 0, 0, 10], [0, 18, 20, 20]]


def test_dense_boxes_with_widths_and_heights_stay_dense():
    stored = np.array([[6, 1, 2, 1], [5, 0, 10, 10]])
    assert boxes_of(stored, format="xywh").tolist() == [[2, 2, 6, 4], [0, 0, 20, 20]]
    assert boxes_of(stored.reshape(1, 8), 1, format="xywh").tolist() == [
        [[2, 2, 6, 4], [0, 0, 20, 20]]
    ]
    assert boxes_of(stored[:, None], image=fl.Image(20, views=3), format="xywh").shape == (
        2,
        3,
        1,
        4,
    )


@pytest.mark.parametrize(
    ("boxes", "words"),
    [
        (fl.Ragged(np.arange(9), [0, 4, 9]), "other than four numbers"),
        (fl.Ragged(fl.Ragged(np.arange(12), [0, 4, 7, 12]), [0, 1, 3]), "other than four"),
        (fl.Ragged(np.array([[0, 0, 1, 1], [6, 1, 2, 1]]), [0, 1, 2]), 'format="xywh"'),
    ],
)
def test_what_is_no_box_is_an_error_with_its_record(boxes, words):
    with pytest.raises(fl.FormatError, match=f"record 1.*'boxes'.*{words}"):
        boxes_of(boxes)


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        ([encode(IDS[1:])], "17 x 26 pixels .* its image is 18 x 26"),
        (IDS[None, 1:], "17 x 26 pixels"),
        ([encode(IDS.T.copy())], "upright="),
        ([encode(np.dstack([IDS] * 3))], "colours, and not ids"),
        ([encode(IDS)[:-20]], "cut off"),
        ([b""], "empty"),
    ],
)
def test_what_is_no_mask_of_its_image_is_an_error(masks, words):
    with pytest.raises(fl.FormatError, match=f"record 0.*'mask'.*{words}"):
        masks_of(masks)


def test_mask_in_another_file_follows_through_views_pickles_and_skips(tmp_path):
    ids = noise(9, 18, 26)
    images = [encode(each) for each in ids]
    images[4] = b"lost"
    fl.save(tmp_path / "images.tfrecord", {"image": images})
    fl.save(tmp_path / "masks.npy", ids)
    sources = {"image": tmp_path / "images.tfrecord", "mask": tmp_path / "masks.npy"}
    image = fl.Image(8, crop="random", flip=True, mode="L")
    convert = {"image": image, "mask": fl.Mask("image")}
    for ds in (
        fl.open(sources, convert=convert, on_error="skip").shuffled(),
        fl.open(sources, on_error="skip").shuffled().convert(convert),
    ):
        with pytest.warns(fl.DataLossWarning):
            [batch] = pickle.loads(pickle.dumps(ds)).batches(9)
        assert np.array_equal(batch["image"][:, 0], batch["mask"])
        with pytest.warns(fl.DataLossWarning, match="the crop is that of field 'image'"):
            [alone] = ds.select_fields("mask").batches(9)
        assert np.array_equal(alone, batch["mask"])
    loaded = fl.load(sources, convert=convert, rows=slice(4))
    assert np.array_equal(loaded["image"][:, 0], loaded["mask"])
    assert fl.load(sources, convert=convert, rows=[])["mask"].shape == (0, 8, 8)


@pytest.mark.parametrize("follower", ["Mask", "Boxes"])
def test_follower_needs_an_image_that_is_not_warped(follower):
    columns = {"image": GREY, "other": GREY if follower == "Mask" else np.zeros((1, 4))}
    convert = {"other": getattr(fl, follower)("image")}
    with pytest.raises(ValueError, match="follows field 'image'"):
        fl.open(columns, convert=convert)
    with pytest.raises(ValueError, match="RandAugment warps"):
        fl.open(columns, convert=convert | {"image": fl.Image(ops=[fl.ops.RandAugment()])})


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("Mask", {"like": 3}, "like must be"),
        ("Mask", {"fill": -100}, "doesn't fit uint8"),
        ("Mask", {"fill": "0"}, "must be a number"),
        ("Mask", {"convert": "complex64"}, "convert needs"),
        ("Boxes", {"like": "image", "format": "cxcywh"}, "format must be"),
    ],
)
def test_meaningless_option_is_refused(name, options, words):
    with pytest.raises(ValueError, match=words):
        getattr(fl, name)(**options)
