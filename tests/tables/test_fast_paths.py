"""Reads that take the engine's shortcuts give what numpy gives."""

import numpy as np
import pytest
from handmade import assert_same, noise, write

import fastload as fl


@pytest.mark.parametrize("size", [512, 1535, 1536, 2049, 3072, 1 << 20])
@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 3), (5, 2)])
def test_large_field_that_is_scattered_into_place_keeps_its_neighbours(
    tmp_path, size, before, after
):
    dtype = np.dtype([("a", "u1", (before,)), ("bulk", "u1", (size,)), ("z", ">u2", (after,))])
    count = 1003 if size < 1 << 20 else 4
    records = noise((count * dtype.itemsize,)).view(dtype)
    path, padded = write(tmp_path / "a.bin", records.tobytes()), np.zeros((count, size + 2), "u1")
    got = fl.load(path, format=fl.Layout(dtype), out={"bulk": padded[::-1, 1:-1]})
    for name in dtype.names:
        assert np.array_equal(got[name], records[name])
    assert not padded[:, [0, -1]].any()


def test_field_inside_a_scattered_one_is_still_read(tmp_path):
    union = {"names": ["all", "inner"], "formats": [("u1", (1600,)), "<u4"], "offsets": [0, 100]}
    records = noise((16000,)).view(np.dtype(union))
    got = fl.load(write(tmp_path / "a.bin", records.tobytes()), format=fl.Layout(records.dtype))
    assert_same(got, {name: records[name].copy() for name in union["names"]})


@pytest.mark.parametrize("size", [8192, 8193, 8321, (128 << 10) + 129, 400_000])
def test_read_lands_whole_at_any_distance_from_a_page_and_touches_nothing_else(tmp_path, size):
    """On AMD, a target just past a page's start is read by a detour."""
    data = noise((size,))
    path = write(tmp_path / "a.bin", data.tobytes())
    for distance in (0, 1, 16, 31, 32):
        memory = np.zeros(size + 3 * 4096, "u1")
        start = 4096 + -memory.ctypes.data % 4096 + distance
        fl.load(path, format=fl.Layout("u1"), out=memory[start : start + size])
        assert np.array_equal(memory, np.pad(data, (start, len(memory) - start - size)))


def test_dividing_bytes_gives_numpys_bits_for_any_divisor():
    pixels = np.arange(256, dtype="u1")
    for divisor in [255, 127.5, -255, 3, 1e-30, 1e30, *np.random.default_rng(0).random(300) * 300]:
        got = fl.open(pixels, convert=fl.Convert("f4", divide=divisor))[:]
        assert got.tobytes() == (pixels.astype("f4") / np.float32(divisor)).tobytes()


@pytest.mark.parametrize("count", [1, 300, 4096, 4097])
def test_small_gather_over_shards_keeps_the_order_and_repeats(tmp_path, count):
    array = noise((500, 3), "i2")
    for k, part in enumerate(np.split(array, [0, 120, 121, 400])):
        np.save(tmp_path / f"{k}.npy", part)
    rows = np.random.default_rng(count).integers(500, size=count)
    assert_same(fl.open(tmp_path / "*.npy", convert="i8")[rows], array[rows].astype("i8"))


@pytest.mark.parametrize(
    "keep", [lambda batch: batch[::2, 5:].T, memoryview], ids=["view", "buffer"]
)
@pytest.mark.parametrize("steps", [1, 2], ids=["alone", "bundled"])
def test_memory_of_a_batch_is_used_again_only_when_nothing_refers_to_it(monkeypatch, keep, steps):
    monkeypatch.setattr("fastload._batching.bundles.MOST_STEPS", steps)
    array = noise((400 * steps, 1 << 14))
    kept, addresses = {}, set()
    for k, batch in enumerate(fl.open(array).batches(10)):
        addresses.add(batch.ctypes.data)
        if k % (5 * steps) == 0:
            kept[k] = keep(batch)
    assert len(addresses) < 20 * steps
    for k, held in kept.items():
        assert np.array_equal(held, keep(array[10 * k : 10 * k + 10]))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 12, 16, 128, 129])
@pytest.mark.parametrize("source", ["file", "mapped", "memory"])
def test_small_fields_are_picked_as_numpy_picks_them(tmp_path, width, source):
    dtype = np.dtype([("skipped", "u1"), ("a", "u1", (width,)), ("b", "<u2")])
    records = noise((40_000 * dtype.itemsize,)).view(dtype)
    columns = {name: records[name] for name in "ab"}
    path = write(tmp_path / "a.bin", records.tobytes())
    options = {"format": fl.Layout(dtype), "fields": ["a", "b"], "mmap": source == "mapped"}
    rng = np.random.default_rng(width)
    with fl.open(columns) if source == "memory" else fl.open(path, **options) as ds:
        for count in (2, 30, 3000):
            rows = np.r_[rng.integers(40_000, size=count), 39_999, 0, 5, 6, 7, 7]
            expected = {name: column[rows] for name, column in columns.items()}
            assert_same(ds[rows], expected)
            out = np.zeros((2 * len(rows), width), "u1")
            ds.take(rows, out={"a": out[::-2]})
            assert np.array_equal(out[::-2], expected["a"])
            assert not out[::2].any()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("step", [2, 7, 341, 342, -1, -3, -342])
def test_slice_with_a_step_crosses_shards(tmp_path, order, step):
    array = noise((5000, 3), "i4")
    for k, part in enumerate(np.split(array, [1, 1, 4, 2000, 2001])):
        np.save(tmp_path / f"{k}.npy", np.array(part, order=order))
    for rows in (slice(None, None, step), slice(*(3, -5)[:: np.sign(step)], step)):
        got = fl.load(tmp_path / "*.npy", rows=rows, convert="i8", threads=3)
        assert_same(got, array[rows].astype("i8"))


@pytest.mark.parametrize(("step", "index", "record"), [(2, 5, 4), (-1, 5, 7), (-2, 3, 7)])
def test_slice_with_a_step_reports_the_first_bad_value_of_the_result(step, index, record):
    array = np.zeros((10, 2), "u1")
    array[[3, 4, 6, 7], 1] = 9
    with pytest.raises(fl.CheckError, match=f"record {record}:") as caught:
        fl.open(array, bounds=(0, 1))[::step]
    assert caught.value.index == index
