"""Encoded images, good and bad, through libjpeg-turbo and through Pillow alone."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest
from pictures import attempt, boxes, difference, encode, opened, photograph, random_pixels, render

from fastload._core.stage import BadRecordError
from fastload._kernels import decoding
from fastload._stages.image import decoders, libraries
from fastload._stages.image.frame import Frame
from fastload._stages.image.renderer import Renderer
from fastload._values.image import Image

BILINEAR = PIL.Image.Resampling.BILINEAR
PIXELS = random_pixels(48, 64, 3)
JPEG = encode(PIXELS)
CMYK = encode(PIL.Image.frombytes("CMYK", (64, 48), random_pixels(48, 64, 4)))
JPEG_OPTIONS = [
    {},
    {"subsampling": "4:4:4"},
    {"subsampling": "4:2:2"},
    {"progressive": True},
    {"restart_marker_blocks": 3},
    {"keep_rgb": True},
]


@pytest.fixture(params=["library", "pillow"])
def either_decoder(request, monkeypatch):
    connect = libraries.jpeg_library.__wrapped__
    if request.param == "pillow":
        monkeypatch.setattr(libraries, "jpeg_library", lambda: None)
        functions = decoding.PNG_FUNCTIONS, decoding.WEBP_FUNCTIONS
        decoding.connect(*(np.zeros(len(each), np.uint64) for each in functions))
    yield
    connect()


@pytest.fixture(params=[False, True], ids=["strict", "lenient"])
def either_pillow_setting(request, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def problem_of(data, image=None):
    """The problem of one bad image, which must not harm the good ones around it."""
    image = image or Image(8)
    target, [(i, problem, is_limit)] = attempt(image, [JPEG, data, JPEG], rows=[0, 0, 0])
    assert i == 1
    assert (target[1] == 7).all()
    assert np.array_equal(target[[0, 2]], render(image, [JPEG, JPEG], rows=[0, 0]))
    return problem, is_limit


def png(height, width, rows, depth=8, colour=0, interlaced=0):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    )


def jpeg_claiming(height, width, data=JPEG):
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


@pytest.mark.skipif(
    not (Path(PIL.__file__).parent.parent / "pillow.libs").exists(), reason="not a Linux wheel"
)
def test_ordinary_jpegs_never_reach_pillows_own_decoder(monkeypatch):
    monkeypatch.delattr(decoders, "read_header")
    records = [encode(PIXELS, **options) for options in JPEG_OPTIONS] + [
        CMYK,
        encode(PIXELS[..., 0]),
    ]
    assert attempt(Image(8), records)[1] == []


def test_missing_pillow_is_named_and_arrays_do_not_need_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.setattr(libraries, "jpeg_library", libraries.jpeg_library.__wrapped__)
    assert render(Image(8), PIXELS[None]).shape == (1, 3, 8, 8)
    with pytest.raises(ImportError, match="pip install pillow"):
        Renderer(Frame(Image(8), None))


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize("size", [(1, 1), (2, 19), (61, 47)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_kind_of_image_is_converted_as_pillow_converts_it(mode, size):
    picture = PIL.Image.fromarray(PIXELS).resize(size)
    clear = PIL.Image.merge("RGBA", [*picture.split(), picture.getchannel(0)])
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    records = [
        *(encode(picture, **options) for options in JPEG_OPTIONS),
        *(encode(picture.convert(kind)) for kind in ("L", "CMYK")),
        encode(opened(CMYK).resize(size)),
        encode(picture, exif=turned),
        *(encode(picture.convert(kind), "PNG") for kind in ("RGB", "L", "1", "P")),
        *(encode(clear.convert(kind), "PNG") for kind in ("RGBA", "LA")),
        encode(picture, "WEBP"),
        encode(clear, "WEBP", lossless=True),
    ]
    expected = [opened(data).convert(mode) for data in records]
    records.append(encode(picture.convert("P"), "PNG", transparency=bytes(range(256))))
    expected.append(picture.convert("P").convert(mode))
    results = render(Image(mode=mode, upright=False), records)
    assert [difference(*pair).max() for pair in zip(results, expected, strict=True)] == [0] * 19


@pytest.mark.parametrize(("channels", "colour"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_sixteen_bit_png_is_scaled_rather_than_clipped(channels, colour):
    levels = random_pixels(5, 6, channels)
    data = png(5, 6, (levels * np.uint16(257)).astype(">u2"), 16, colour)
    result = render(Image(channels_last=True), [data])[0]
    assert (result == levels[..., : 3 if channels > 2 else 1]).all()


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_decoding_only_a_crop_gives_the_pixels_of_the_whole_decode(options):
    data = encode(random_pixels(75, 107, 3), **options)
    whole = np.array([opened(data)] * 100)
    for image in (
        Image((5, 9), crop="random", pad=10, flip=True),
        Image(1, crop="random"),
        Image(40, crop="random-resized", scale=(0.001, 1)),
    ):
        assert np.array_equal(render(image, [data] * 100), render(image, whole))


@pytest.mark.parametrize("name", ["astronaut.png", "motorcycle_left.png", "grass.png", "page.png"])
def test_reduced_decoding_stays_within_two_levels_of_pillow(name):
    data = encode(photograph(name), quality=90)
    photo = opened(data)
    for factor in (0.9, 3, 3.5, 5, 8, 16):
        width, height = (int(side / factor) for side in photo.size)
        result = render(Image((height, width), crop=None), [data])[0]
        assert difference(result, photo.resize((width, height), BILINEAR)).mean() < 2
    results = render(Image(64, crop="random-resized"), [data] * 10)
    for result, box in zip(results, boxes(photo.height, photo.width, 10), strict=True):
        assert difference(result, photo.crop(tuple(box)).resize((64, 64), BILINEAR)).mean() < 2


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_reduced_decoding_finds_its_crop_in_images_of_awkward_sizes(options):
    for height, width in np.random.default_rng(0).integers(33, 200, (6, 2)):
        ramps = np.indices((height, width))[[0, 1, 0]].transpose(1, 2, 0).astype(np.uint8)
        data = encode(ramps, quality=98, **options)
        for size in (2, 5, 11):
            image = Image(size, crop="random-resized", flip=True)
            expected = render(image, np.array([opened(data)] * 8)).astype(int)
            assert abs(render(image, [data] * 8) - expected).max() <= 4


@pytest.mark.usefixtures("either_decoder", "either_pillow_setting")
@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"exif": b"Exif\0\0" + encode(PIXELS[:8, :8])}),
        ("JPEG", "CMYK", {}),
        ("PNG", "RGB", {}),
        ("WEBP", "RGB", {}),
    ],
    ids=["jpeg", "progressive", "thumbnail", "cmyk", "png", "webp"],
)
def test_image_cut_at_any_byte_is_a_problem_even_below_the_crop(kind, mode, options):
    data = encode(PIL.Image.fromarray(PIXELS[:, :8]).convert(mode), kind, **options)
    cuts = [data[:size] for size in range(len(data))]
    target, problems = attempt(Image(1, resize=8), [*cuts, data])
    assert [i for i, *_ in problems] == list(range(len(cuts)))
    assert all("cut off" in problem and not is_limit for _, problem, is_limit in problems[12:])
    assert (target[:-1] == 7).all()


@pytest.mark.usefixtures("either_decoder")
def test_harmless_extra_bytes_are_accepted():
    table = JPEG.index(b"\xff\xc4")
    records = [JPEG, JPEG + b"\0\xff\xe1\xff", JPEG + JPEG[:99], JPEG[:-2] + b"\xff\xff\xff\xd9"]
    results = render(Image(), [*records, JPEG[:table] + b"stray" + JPEG[table:]])
    assert (results == results[0]).all()


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"<html>\x1b[2J", r"starts with b'<html>\x1b[2J'"),
        (b"\xff\xd8\xff\xd9", "can't be decoded"),
        (jpeg_claiming(0, 64), "can't be decoded"),
        (jpeg_claiming(16_384, 16_384), "cut off"),
        (JPEG.replace(b"\xff\xdb", b"\xff\xfe"), "can't be decoded"),
    ],
    ids=["empty", "text", "no frame", "no rows", "too few bytes", "no tables"],
)
def test_undecodable_image_is_a_problem_and_the_others_are_rendered(data, words):
    problem, is_limit = problem_of(data)
    assert words in problem
    assert not is_limit


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize(
    "data",
    [JPEG[:-900] + JPEG[-2:], jpeg_claiming(96, 64), jpeg_claiming(96, 64, CMYK)],
    ids=["lost bytes", "claimed rows", "claimed rows of cmyk"],
)
def test_jpeg_with_too_little_data_before_its_end_marker_is_not_filled_with_grey(data):
    assert "premature end of data" in problem_of(data, Image(8, crop=None))[0]


@pytest.mark.usefixtures("either_pillow_setting")
def test_png_with_fewer_rows_than_it_claims_is_not_filled_with_black():
    assert "can't be decoded" in problem_of(png(49, 64, PIXELS[..., 0]))[0]


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 9), (9, 3), (17, 17)])
def test_interlaced_png_is_accepted_only_with_all_of_its_passes(shape):
    grey = random_pixels(*shape)
    passes = [grey[::8, ::8], grey[::8, 4::8], grey[4::8, ::4], grey[::4, 2::4], grey[2::4, ::2]]
    rows = [row for part in (*passes, grey[::2, 1::2], grey[1::2]) for row in part if row.size]
    assert np.array_equal(render(Image(mode="L"), [png(*shape, rows, interlaced=1)])[0, 0], grey)
    assert "can't be decoded" in problem_of(png(*shape, rows[:-1], interlaced=1))[0]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "I;16", "RGB", "RGBA"])
def test_png_that_is_really_black_is_accepted(mode):
    assert not render(Image(), [encode(PIL.Image.new(mode, (13, 5)), "PNG")]).any()


@pytest.mark.usefixtures("either_decoder", "either_pillow_setting")
def test_png_with_any_changed_byte_is_a_problem():
    data = png(4, 5, random_pixels(4, 5))
    changed = [data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :] for i in range(len(data))]
    assert [i for i, *_ in attempt(Image(4), [data, *changed])[1]] == [*range(1, len(data) + 1)]


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize(
    "data",
    [jpeg_claiming(16_385, 16_384), png(16_385, 16_384, []), png(2**31 - 1, 2**31 - 1, [])],
    ids=["jpeg", "png", "largest png"],
)
def test_more_than_2_to_the_28_pixels_is_a_limit(data):
    problem, is_limit = problem_of(data)
    assert is_limit
    assert "the limit is 268,435,456" in problem
    with pytest.raises(BadRecordError, match="the limit is"):
        Renderer(Frame(Image(), None, data))


def test_webp_that_claims_a_huge_canvas_is_a_limit():
    data = encode(PIXELS, "WEBP", save_all=True, append_images=[opened(JPEG)])
    problem, is_limit = problem_of(data[:24] + (20_000).to_bytes(3, "little") * 2 + data[30:])
    assert is_limit, problem


def test_jpeg_with_a_thousand_scans_is_a_limit():
    data = encode(PIXELS, progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    problem, is_limit = problem_of(data[:-2] + last_scan * 1000 + data[-2:])
    assert is_limit
    assert "more scans" in problem


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_image_of_an_unusable_size_is_a_problem(kind):
    data = encode(PIXELS[:20, :30], kind)
    assert (
        "20 x 30 pixels (height x width) and the first is 48 x 64" in problem_of(data, Image())[0]
    )
    assert "too small" in problem_of(data, Image(24, crop="random"))[0]


@pytest.mark.parametrize("options", JPEG_OPTIONS, ids=str)
def test_randomly_damaged_jpegs_are_each_rendered_or_reported(options):
    generator = np.random.default_rng(0)
    records = np.tile(np.frombuffer(encode(PIXELS, quality=20, **options), np.uint8), (400, 1))
    for record in records:
        record[generator.integers(0, len(record), 2)] = generator.choice([0, 1, 3, 0x41, 0xFF], 2)
    target, problems = attempt(Image(6, crop="random-resized"), [*map(bytes, records)])
    assert np.flatnonzero((target == 7).all(axis=(1, 2, 3))).tolist() == [i for i, *_ in problems]
    assert 0 < len(problems) < len(records)
