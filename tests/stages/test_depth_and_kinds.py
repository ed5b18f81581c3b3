"""Images of 16 bits, the kinds beyond JPEG, and bicubic and nearest scaling of encoded images."""

import io
import sys
from pathlib import Path

import numpy as np
import PIL.features
import PIL.Image
import PIL.ImageFile
import pytest
from encoded import batch_of, encode, noise, photographed, png_of, strings

import fastload as fl

SCAN = noise(21, 34, stop=4096, dtype=np.uint16)
COLOURS = noise(21, 34, 3)
KINDS = ["GIF", "BMP", "TIFF", "PPM", "TGA"] + ["AVIF"] * PIL.features.check("avif")
SCANS = {
    "png": encode(SCAN),
    "turned png": photographed(SCAN, 6),
    "tiff": encode(SCAN, "TIFF"),
    "big-endian tiff": encode(SCAN.astype(">u2"), "TIFF"),
    "pgm": b"P5 34 21 65535\n" + SCAN.astype(">u2").tobytes(),
    "12-bit pgm": b"P5 34 21 4095\n" + SCAN.astype(">u2").tobytes(),
}


def test_twelve_bit_scan_keeps_its_levels_as_float32():
    [result] = batch_of([SCANS["png"]], fl.Image(mode="L", convert="float32"))
    assert np.array_equal(result[0], (SCAN / 257).astype(np.float32))


@pytest.mark.parametrize("kind", [*SCANS, "array"])
@pytest.mark.parametrize("dtype", ["uint16", "int64"])
def test_wide_integers_are_the_stored_values_also_after_a_crop(kind, dtype):
    source = SCAN[None] if kind == "array" else [SCANS[kind]]
    [result] = batch_of(source, fl.Image((11, 20), resize=21, convert=dtype))
    assert result.dtype == dtype
    assert (result == SCAN[5:16, 7:27]).all()


@pytest.mark.parametrize(("channels", "colour"), [(2, 4), (3, 2), (4, 6)])
def test_sixteen_bit_colour_keeps_its_bottom_byte(channels, colour):
    levels = noise(5, 6, channels, stop=65536, dtype=">u2")
    data = png_of(levels, 6, 16, colour)
    [result] = batch_of([data], fl.Image(channels_last=True, convert="uint16"))
    assert (result == levels[..., : 3 if channels > 2 else 1]).all()


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}], ids=str)
def test_sixteen_bit_colour_tiff_keeps_its_bottom_byte(options):
    levels = noise(5, 6, 3, stop=65536, dtype=np.uint16)
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(file := io.BytesIO(), levels, photometric="rgb", **options)
    [result] = batch_of([file.getvalue()], fl.Image(channels_last=True, convert="uint16"))
    assert np.array_equal(result, levels)
    options = options | {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(file := io.BytesIO(), levels.transpose(2, 0, 1), **options)
    with pytest.raises(fl.FormatError, match="a plane of 16 bits"):
        batch_of([file.getvalue()], fl.Image(convert="uint16"))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_deep_image_is_scaled_as_pillow_scales_floats(interpolation):
    resample = PIL.Image.Resampling[interpolation.upper()]
    for height, width, *size in np.random.default_rng(0).choice([1, 2, 7, 33], (25, 4)).tolist():
        levels = noise(height, width, stop=65536, dtype=np.uint16)
        expected = np.asarray(PIL.Image.fromarray(levels.astype("f4")).resize(size[::-1], resample))
        image = fl.Image(size, crop=None, mode="L", interpolation=interpolation, convert="uint16")
        assert abs(batch_of(levels[None], image)[0, 0] - expected.clip(0, 65535)).max() < 0.6


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_deep_and_ordinary_images_get_the_same_crop_padding_and_scale(mode):
    normalise = fl.Convert("float32", divide=255, mean=[0.1, 0.5, 0.9][: len(mode)], std=0.5)
    options = {"crop": "random", "resize": 16, "pad": 9, "flip": True, "views": 2, "mode": mode}
    image = fl.Image(12, **options, ops=[fl.ops.Erase()], convert=normalise)
    ordinary = np.tile(COLOURS, (20, 1, 1, 1))
    difference = batch_of(ordinary, image) - batch_of(ordinary * np.uint16(257), image)
    assert abs(difference).max() < 1.6 / 255 / 0.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "L"}, r'16 bits.*convert="uint16".*convert="float32"'),
        ({"convert": "int16"}, 'convert="uint16"'),
        ({"convert": "float32", "views": 2}, "all ops but Erase"),
    ],
)
def test_depth_is_never_lost_in_silence(options, words):
    image = fl.Image(4, **options, **({"ops": [fl.ops.Blur(1)]} if "views" in options else {}))
    with pytest.raises(fl.FormatError, match=words):
        batch_of([encode(SCAN * 16)], image)
    with pytest.raises(ValueError, match=words):
        fl.open(SCAN[None], convert=image)


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_pillow_decodes_is_an_image(kind):
    data = encode(COLOURS, kind)
    expected = np.asarray(PIL.Image.open(io.BytesIO(data)).convert("RGB"))
    assert np.array_equal(batch_of([data], fl.Image(channels_last=True))[0], expected)


@pytest.mark.parametrize("kind", KINDS)
def test_cut_image_of_any_kind_is_an_error_even_if_pillow_is_lenient(kind, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encode(COLOURS, kind)
    with pytest.raises(fl.FormatError, match="record 0"):
        batch_of([data[: len(data) * 3 // 4]], fl.Image(4))


@pytest.mark.parametrize(
    ("data", "words"),
    [(encode(COLOURS, "EPS"), "not a JPEG"), (encode(SCAN / np.float32(7), "TIFF"), "no levels")],
    ids=["postscript", "floats"],
)
def test_what_needs_another_program_or_has_no_levels_is_refused(data, words):
    with pytest.raises(fl.FormatError, match=words):
        batch_of([data], fl.Image(4))


@pytest.mark.skipif(
    not (Path(PIL.__file__).parent.parent / "pillow.libs").exists(), reason="not a Linux wheel"
)
@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_more_pngs_and_webps_take_no_more_python_calls(kind):
    def calls(count):
        columns = {"image": strings([encode(COLOURS, kind)] * count)}
        columns["mask"] = strings([encode(COLOURS[..., 0])] * count)
        ds = fl.open(columns, convert={"image": fl.Image(8), "mask": fl.Mask("image")}, threads=1)
        events, earlier = [], sys.getprofile()
        sys.setprofile(lambda *arguments: events.append(arguments[1]))
        try:
            ds[:]
        finally:
            sys.setprofile(earlier)
        return events.count("call")

    assert calls(110) - calls(10) < 20


@pytest.mark.parametrize("interpolation", ["bicubic", "nearest"])
@pytest.mark.parametrize("name", ["astronaut", "grass", "page"])
def test_jpegs_are_scaled_within_two_levels_of_pillow(name, interpolation):
    from pictures import photograph

    data = encode(photograph(f"{name}.png"), "JPEG", quality=90)
    photo = PIL.Image.open(io.BytesIO(data))
    for factor in (0.9, 3.5, 5.3, 8, 12.1, 24.5):
        width, height = (int(side / factor) for side in photo.size)
        image = fl.Image(
            (height, width), crop=None, interpolation=interpolation, channels_last=True
        )
        expected = photo.resize((width, height), PIL.Image.Resampling[interpolation.upper()])
        assert abs(batch_of([data], image)[0].astype(int) - expected).mean() < 2
