"""`Image` as a conversion: on every kind of source, in batches, and with bad images."""

import gzip
import io
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from pictures import encode, random_pixels
from tfrecords import example, ints, starts, strings, tfrecord

import fastload as fl
from fastload._stages import staged as engine
from fastload._stages.image.libraries import jpeg_library
from fastload._stages.image.renderer import Renderer
from fastload._values.ragged import as_strings

COUNT = 50
PIXELS = random_pixels(COUNT, 6, 8, 3)
PNGS = [encode(each, "PNG") for each in PIXELS]
DECODE = fl.Image(channels_last=True)
AUGMENT = fl.Image((6, 8), crop="random", pad=3, flip=True, channels_last=True)
CUT = encode(PIXELS[0])[:-30]


def examples(images=PNGS):
    return [
        example(image=strings(data), id=ints(k), tags=ints(*[k] * (k % 3)))
        for k, data in enumerate(images)
    ]


RECORDS = tfrecord(examples())


def damaged(*rows):
    return [CUT if k in rows else data for k, data in enumerate(PNGS)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """A few records to a piece, and several threads, however little there is to read."""
    monkeypatch.setattr(engine, "PIECE_SIZE", 2000)
    monkeypatch.setattr(engine, "SMALL_JOB", 0)


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def by_id(batches):
    batches = list(batches)
    ids = np.concatenate([batch["id"] for batch in batches]).tolist()
    images = np.concatenate([batch["image"] for batch in batches])
    return dict(zip(ids, map(bytes, images), strict=True))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kind", ["file", "gzip", "two gzips", "bytes", "pipe"])
def test_load_decodes_one_field_and_keeps_the_others_in_step(put, kind, threads):
    halves = tfrecord(examples()[:20]), tfrecord(examples()[20:])
    source = {
        "file": lambda: put("a.tfrecord", RECORDS),
        "gzip": lambda: put("a.tfrecord.gz", gzip.compress(RECORDS)),
        "two gzips": lambda: [put(f"{k}.gz", gzip.compress(h)) for k, h in enumerate(halves)],
        "bytes": lambda: RECORDS,
        "pipe": lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(RECORDS))),
    }[kind]()
    data = fl.load(source, convert={"image": DECODE, "id": "uint8"}, threads=threads)
    assert np.array_equal(data["image"], PIXELS)
    assert (data["id"].dtype, data["id"].tolist()) == ("uint8", [*range(COUNT)])
    assert data["tags"].tolist() == [[k] * (k % 3) for k in range(COUNT)]


@pytest.mark.parametrize("rows", [slice(3, 40, 2), slice(None, None, -1), [7, 7, 49, 0], []])
@pytest.mark.parametrize("name", ["a.npy", "a.npy.gz", "a.tfrecord.gz"])
def test_rows_choose_the_images(tmp_path, put, name, rows):
    if "npy" in name:
        fl.save(tmp_path / name, PIXELS)
    else:
        put(name, gzip.compress(RECORDS))
    fields = None if "npy" in name else "image"
    result = fl.load(tmp_path / name, fields=fields, convert=DECODE, rows=rows)
    assert np.array_equal(result, PIXELS[rows])


@pytest.mark.parametrize("column", [PIXELS, as_strings(PNGS)], ids=["array", "strings"])
def test_columns_in_memory_are_normalised_into_any_out(column):
    convert = fl.Convert("float32", divide=255, mean=[0.1, 0.2, 0.3], std=0.5)
    ds = fl.open(column, convert=fl.Image(4, resize=6, convert=convert))
    assert ds.schema == (np.dtype("float32"), (3, 4, 4))
    expected = ((PIXELS[:, 1:5, 2:6] / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(0, 3, 1, 2)
    out = np.zeros((COUNT, 3, 4, 8), "float32")[::-1, :, :, ::2]
    assert ds.take(slice(None), out=out) is out
    np.testing.assert_allclose(out, expected, atol=1e-6)
    assert np.array_equal(ds[-1], out[-1])


def test_load_fills_out_and_checks_its_length(put):
    path, out = put("a.gz", gzip.compress(RECORDS)), np.zeros_like(PIXELS)
    fl.load(path, convert={"image": DECODE}, out={"image": out})
    assert np.array_equal(out, PIXELS)
    with pytest.raises(ValueError, match=r"shape \(50, 6, 8, 3\)"):
        fl.load(path, convert={"image": DECODE}, out={"image": out[1:]})


def test_windows_of_images_are_clips():
    clips = fl.open(as_strings(PNGS), convert=DECODE).windows(3, step=2)
    assert np.array_equal(clips[[4, 1]], [PIXELS[8:11], PIXELS[2:5]])
    clips = fl.open(PIXELS, convert=AUGMENT).windows(3, step=2)
    small, large = (np.concatenate(list(clips.batches(size))) for size in (2, 7))
    assert np.array_equal(small, large)


def test_choices_depend_only_on_seed_epoch_and_row(put):
    plain, packed = put("a.tfrecord", RECORDS), put("b.gz", gzip.compress(RECORDS))

    def epoch(size, source=plain, number=0, threads=None, **options):
        ds = fl.open(source, convert={"image": AUGMENT}, threads=threads)
        batches = pickle.loads(pickle.dumps(ds)).batches(size, **options)
        batches.set_epoch(number)
        return by_id(batches)

    expected = epoch(COUNT, threads=1)
    assert epoch(7, shuffle=True, threads=4) == expected
    assert epoch(4, shuffle="blocks", prefetch=0) == expected
    assert epoch(9, packed) == epoch(9, packed, shuffle="blocks") == expected
    ranks = [epoch(4, shuffle=True, rank=k, world_size=2, drop_last=False) for k in range(2)]
    assert ranks[0] | ranks[1] == expected
    for other in epoch(COUNT, seed=1), epoch(COUNT, number=1):
        assert sum(other[k] == expected[k] for k in expected) < 5


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_choices_in_a_view_go_by_the_views_own_rows(put, shuffle):
    ds = fl.open(put("a.tfrecord", RECORDS), convert={"image": AUGMENT})
    view = fl.mix([fl.concat(ds.split([20, 30])[::-1]), ds.shuffled()], [1, 2], length=70)
    ids = view[:]["id"]
    plain = fl.open({"image": PIXELS[ids], "id": np.arange(70)}, convert={"image": AUGMENT})
    batches = view.numbered().batches(9, shuffle=shuffle)
    assert by_id(batch | {"id": batch["row"]} for batch in batches) == by_id(plain.batches(70))


def test_view_leaves_a_bad_image_out_of_its_own_fields_too():
    ds = fl.open(as_strings(damaged(7)), convert=DECODE, on_error="skip")
    with pytest.warns(fl.DataLossWarning, match="record 7"):
        [batch] = ds.select([9, 7, 1, 7, 2]).numbered().batches(5)
    assert batch["row"].tolist() == [0, 2, 4]
    assert np.array_equal(batch["data"], PIXELS[[9, 1, 2]])


def test_padded_batch_marks_a_bad_image_as_a_filler():
    ds = fl.open(as_strings(damaged(1)[:3]), convert=DECODE, on_error="skip")
    with pytest.warns(fl.DataLossWarning):
        [batch] = ds.batches(4, pad_last=True)
    assert batch["valid"].tolist() == [True, False, True, False]
    assert np.array_equal(batch["data"][[0, 2, 3]], PIXELS[[0, 2, 0]])


def test_resumed_epoch_has_the_same_crops():
    ds = fl.open({"image": PIXELS, "id": np.arange(COUNT)}, convert={"image": AUGMENT})
    before, after = ds.batches(8, shuffle=True, seed=5), ds.batches(3, shuffle=True)
    first = next(iter(before))
    after.load_state_dict(before.state_dict())
    assert by_id([first, *after]) == by_id(ds.batches(COUNT, seed=5))


def test_choices_outside_batches_are_fresh_and_shared_by_a_records_fields():
    ds = fl.open({"a": PIXELS, "b": as_strings(PNGS)}, convert={"a": AUGMENT, "b": AUGMENT})
    first, second = ds[[0] * 20], ds[[0] * 20]
    assert np.array_equal(first["a"], first["b"])
    assert not np.array_equal(first["a"], second["a"])
    assert len({*map(bytes, first["a"])}) > 5


def test_every_allowed_thread_renders(monkeypatch):
    barrier, seen, render = threading.Barrier(6, timeout=30), set(), Renderer.render

    def meeting(*arguments):
        if threading.get_ident() not in seen and len(seen) < barrier.parties:
            seen.add(threading.get_ident())
            barrier.wait()
        return render(*arguments)

    monkeypatch.setattr(Renderer, "render", meeting)
    ds = fl.open(PIXELS, convert=DECODE, threads=6)
    assert np.array_equal(ds[:], PIXELS)
    seen.clear()
    assert np.array_equal(np.concatenate(list(ds.batches(10))), PIXELS)


@pytest.mark.parametrize("threads", [1, 3])
def test_first_cut_image_is_an_error_with_its_file_and_record(put, threads):
    records = examples(damaged(31, 44))
    paths = [put("a.tfrecord", RECORDS), put("b.tfrecord", tfrecord(records))]
    with pytest.raises(fl.FormatError, match=r"field 'image'.*JPEG that is cut off") as caught:
        fl.load(paths, convert={"image": DECODE}, threads=threads)
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(paths[1]), 31, starts(records)[31])


def test_skipping_load_loses_only_the_bad_records(put):
    path = put("a.tfrecord", tfrecord(examples(damaged(0, 31, 49))))
    with pytest.warns(fl.DataLossWarning, match=r"a\.tfrecord: skipped 3 .*record 0") as caught:
        data = fl.load(path, convert={"image": DECODE}, on_error="skip", threads=2)
    kept = [k for k in range(COUNT) if k not in (0, 31, 49)]
    assert [warning.filename for warning in caught] == [__file__]
    assert np.array_equal(data["image"], PIXELS[kept])
    assert data["id"].tolist() == kept
    assert data["tags"].tolist() == [[k] * (k % 3) for k in kept]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_skipping_batches_are_shorter_and_ranks_take_equal_steps(shuffle):
    columns = {"id": np.arange(COUNT), "image": as_strings(damaged(2, 3, 30))}
    ds = fl.open(columns, convert={"image": DECODE}, on_error="skip")
    options = {"shuffle": shuffle, "world_size": 2, "drop_last": False}
    with pytest.warns(fl.DataLossWarning, match="cut off"):
        ranks = [list(ds.batches(2, rank=k, **options)) for k in range(2)]
    assert len(ranks[0]) == len(ranks[1]) == 13
    expected = {k: bytes(PIXELS[k]) for k in range(COUNT) if k not in (2, 3, 30)}
    assert by_id(ranks[0] + ranks[1]) == expected


def test_results_of_a_fixed_length_never_skip(put):
    path = put("a.tfrecord", tfrecord(examples(damaged(4))))
    options = {"fields": "image", "convert": DECODE, "on_error": "skip"}
    with pytest.raises(fl.FormatError, match="record 4"):
        fl.open(path, **options)[3:6]
    with pytest.raises(fl.FormatError, match="record 4"):
        fl.load(path, out=np.zeros_like(PIXELS), **options)


def test_bad_first_image_gives_no_size():
    with pytest.raises(fl.FormatError, match=r"record 0: .*not a JPEG"):
        fl.open(as_strings([b"text", *PNGS]), convert=DECODE)


def test_image_that_claims_too_many_pixels_is_a_limit():
    data = bytearray(encode(PIXELS[0]))
    at = data.index(b"\xff\xc0") + 5
    data[at : at + 4] = b"\xf0\x00\xf0\x00"
    with pytest.raises(fl.LimitError, match=r"record 1: .*61,440"):
        fl.open(as_strings([PNGS[0], bytes(data)]), convert=fl.Image(4))[:]


def test_max_bytes_limits_the_result_and_not_what_is_stored():
    options = {"fields": "image", "convert": fl.Image(1)}
    assert fl.load(RECORDS, max_bytes=3 * COUNT, **options).shape == (COUNT, 3, 1, 1)
    with pytest.raises(fl.LimitError):
        fl.load(RECORDS, max_bytes=3 * COUNT - 1, **options)


@pytest.mark.parametrize("field", ["id", "tags"])
def test_failed_bound_of_another_field_has_the_same_index_as_without_images(field):
    errors = []
    for convert in None, {"image": DECODE}:
        with pytest.raises(fl.CheckError) as caught:
            fl.load(RECORDS, convert=convert, bounds={field: (0, 40)})
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "column", [np.zeros((2, 4, 4)), np.zeros((2, 16), "u1"), fl.Ragged(np.zeros(3, "u1"), [0, 3])]
)
def test_fields_that_are_no_images_are_refused(column):
    with pytest.raises(ValueError, match=r"field 'x'.*Image needs"):
        fl.open({"x": column}, convert=fl.Image(4))


def test_verify_finds_damage_that_a_crop_would_miss(put):
    jpeg = encode(random_pixels(64, 64, 3))
    # Pillow's own decoder, which is all that Windows has, notices a cut only without an end marker.
    end_marker = b"\xff\xd9" if jpeg_library() else b""
    images = [jpeg, jpeg[:-900] + end_marker, PNGS[0], b"", PNGS[1][:-20]]
    records = tfrecord(example(photo=strings(each), text=strings(b"cat")) for each in images)
    assert fl.verify(records) == fl.Report(5, [])
    for source in (
        put("a.gz", gzip.compress(records)),
        gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(records))),
    ):
        report = fl.verify(source, images=True)
        assert (report.records, [each.record for each in report.problems]) == (2, [1, 3, 4])
    shares = []
    assert fl.files.check(RECORDS, images=True, progress=shares.append) == fl.Report(COUNT, [])
    assert (shares[-1], shares) == (1, sorted(shares))


MEMORY = """
import psutil, sys
import fastload as fl
ds = fl.open(sys.argv[1], fields="image", convert=fl.Image(32, crop="random-resized"), mmap=False)
sizes = [psutil.Process().memory_info().rss for _ in ds.batches(32, shuffle=True)]
print(max(sizes) - max(sizes[: len(sizes) // 4]))
"""


@pytest.mark.memory
def test_memory_is_flat_over_an_epoch(put):
    # The last three quarters of the epoch read 55 MB, and make 28 MB.
    record = tfrecord([example(image=strings(encode(random_pixels(64, 64, 3), quality=98)))])
    path = put("a.tfrecord", record * (75_000_000 // len(record)))
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY, path])) < 8 << 20


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.parametrize(
    "scaling", [{}, {"divide": 255}, {"divide": 255, "mean": [0.4, 0.5, 0.6], "std": 0.23}]
)
def test_pixels_are_converted_as_any_other_field(dtype, scaling):
    levels = np.tile(np.arange(256, dtype="u1").reshape(16, 16), (2, 3, 1, 1))
    convert = fl.Convert(dtype, **scaling)
    got = fl.open(levels, convert=fl.Image(convert=convert))[:]
    want = fl.open(levels, convert=convert)[:]
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_tensor_of_a_checkpoint_can_be_images(tmp_path):
    fl.save(path := tmp_path / "a.safetensors", {"image": PIXELS, "label": np.arange(COUNT)})
    middle, want = fl.Image((2, 8), channels_last=True), PIXELS[:, 2:4]
    assert np.array_equal(fl.load(path, convert={"image": middle})["image"], want)
    assert np.array_equal(fl.load(path, fields=["image"], convert=middle)["image"], want)
    assert np.array_equal(fl.load(path, fields="image", rows=[3], convert=middle), want[[3]])
