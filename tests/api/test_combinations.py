"""Features that each work alone, used together."""

import gc
import gzip
import io
import mmap
import pickle
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from handmade import assert_same, npy

import fastload as fl

ROWS = np.arange(900_000, dtype="i4").reshape(-1, 10)


@pytest.fixture
def packed(tmp_path):
    path = tmp_path / "rows.npy.gz"
    path.write_bytes(gzip.compress(npy(ROWS), 1))
    return path


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_dataset_over_a_file_object_can_be_read_again_after_that_is_closed(pack):
    with io.BytesIO(pack(npy(ROWS))) as file:
        ds = fl.open(file)
    for size in (10, 1):
        assert_same(next(iter(ds.batches(size))), ROWS[:size])
    assert_same(np.concatenate(list(ds.batches(20_000))), ROWS)


def test_records_of_no_bytes_keep_their_number_in_a_stream(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((5, 0)))
    assert fl.load(tmp_path / "a.npz")["x"].shape == (5, 0)
    ds = fl.open(gzip.compress(npy(np.zeros((5, 0)))))
    assert [batch.shape for batch in ds.batches(3)] == [(3, 0), (2, 0)]


@pytest.mark.parametrize("width", [16, 17, 2049, 5000])
@pytest.mark.parametrize("order", "CF")
def test_wide_big_endian_text_is_swapped(width, order):
    text = np.array([["é" * width, "b"], ["", "c" * width], ["d", "e"]], f">U{width}", order=order)
    assert fl.load(npy(text)).tolist() == text.tolist()
    assert fl.load(npy(text), rows=[1]).tolist() == text[1:2].tolist()


def test_temporary_copy_goes_without_the_collector(packed, tmp_path, monkeypatch, no_collector):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert_same(fl.load(packed, rows=[5, 2]), ROWS[[5, 2]])
    assert list(scratch.iterdir()) == []


def test_mapping_can_be_closed_after_a_load_that_unpacked_it(packed, no_collector):
    with packed.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        assert_same(fl.load(pages, rows=[2, 1]), ROWS[[2, 1]])


def test_index_is_not_charged_to_max_bytes(tmp_path):
    fl.save(tmp_path / "a.tfrecord", {"x": np.arange(1000)})
    assert fl.load(tmp_path / "a.tfrecord", rows=[7], max_bytes=100)["x"].tolist() == [7]


@pytest.mark.skipif(sys.platform == "win32", reason="a folder with open files can't be removed")
def test_removing_the_cache_by_hand_only_costs_time(packed, cache):
    ds = fl.open(packed)
    assert_same(ds[[3, 1]], ROWS[[3, 1]])
    shutil.rmtree(cache)
    assert_same(ds[[3, 1]], ROWS[[3, 1]])


def test_pickle_ignores_later_changes_to_the_arguments():
    columns, convert = {"x": np.arange(3), "y": np.arange(3)}, {"x": "f4"}
    ds = fl.open(columns, fields=columns.keys(), convert=convert)
    convert["x"] = "f8"
    assert pickle.loads(pickle.dumps(ds))[:]["x"].dtype == np.float32


def test_failed_check_in_a_block_shuffle_names_the_file_and_record(tmp_path):
    values = np.zeros(5000, "i4")
    values[4321] = 9
    np.save(tmp_path / "a.npy", values)
    batches = fl.open(tmp_path / "a.npy", bounds=(0, 1)).batches(64, shuffle="blocks")
    with pytest.raises(fl.CheckError, match=r"a\.npy: record 4321:"):
        list(batches)


def test_failed_check_in_parallel_compressed_shards_counts_the_earlier_ones():
    shards = [np.zeros((count, 3), "u1") for count in (5, 7, 4)]
    shards[2][1, 2] = 9
    with pytest.raises(fl.CheckError) as caught:
        fl.load([gzip.compress(npy(shard)) for shard in shards], bounds=(0, 1), threads=2)
    assert caught.value.index == (5 + 7 + 1) * 3 + 2


def test_tuple_is_not_taken_for_rows():
    for column in (fl.open(ROWS), fl.Ragged([1, 2], [0, 1, 2])):
        with pytest.raises(ValueError, match="slice"):
            column[0, 1]


def test_out_that_overlaps_its_source_is_refused():
    array = np.arange(10)
    with pytest.raises(ValueError, match="overlaps"):
        fl.open(array).take(array[::-1].copy(), out=array)
    assert array.tolist() == list(range(10))


def test_step_past_the_end_gives_one_window():
    assert fl.open(np.arange(5)).windows(2, 2**62)[:].tolist() == [[0, 1]]


def test_dataset_is_saved_with_its_record_axis(tmp_path):
    fl.save(tmp_path / "a.npy", fl.open(ROWS[:3000]))
    assert_same(np.load(tmp_path / "a.npy"), ROWS[:3000])


def test_strings_keep_trailing_nuls_as_an_array():
    assert np.asarray(fl.Strings(b"a\0b", [0, 2, 3])).tolist() == [b"a\0", b"b"]


def test_dict_of_sources_says_why_it_did_not_skip():
    with pytest.raises(fl.FormatError) as caught:
        fl.load({"x": npy(ROWS[:4]), "y": npy(ROWS[:4])[:-1]}, on_error="skip")
    assert "never skips" in caught.value.__notes__[0]


def test_transform_with_the_wrong_arguments_is_refused_at_once():
    with pytest.raises(ValueError, match=r"\(batch, rng\)"):
        fl.open(ROWS).batches(4, transform=lambda batch: batch)


COLLECTED_ON_A_WORKER = """
import gc, sys, threading, time
import fastload as fl

go = threading.Event()
def collect(batch, rng):
    if batch[0, 0]:
        go.wait()
        gc.collect()

gc.disable()
cycle = [iter(fl.open(sys.argv[1], threads=4).batches(10, prefetch=4, transform=collect))]
cycle.append(cycle)
next(cycle[0])
del cycle
go.set()
while threading.active_count() > 1:
    time.sleep(0.01)
"""


def test_iterator_that_a_worker_collects_ends_its_threads(packed):
    subprocess.run([sys.executable, "-c", COLLECTED_ON_A_WORKER, packed], check=True, timeout=50)


EXIT_DURING_A_READ = """
import atexit, threading, time
atexit.register(time.sleep, 1)
import numpy as np, fastload as fl

def read():
    while (ds.take(rows, out=np.zeros(len(rows), "i1")) == 1).all():
        going.set()
    print("a read that was cut short returned")

ds, rows, going = fl.open(np.ones(99, "i1"), threads=2), np.zeros(4 << 20, int), threading.Event()
threading.Thread(target=read, daemon=True).start()
going.wait()
time.sleep(0.01)
"""


def test_read_that_the_programs_exit_cuts_short_does_not_return():
    assert subprocess.check_output([sys.executable, "-c", EXIT_DURING_A_READ], timeout=50) == b""


def test_block_shuffle_of_a_large_file_in_fortran_order(tmp_path):
    rows = np.asfortranarray(np.arange(400_010 * 8, dtype="i4").reshape(-1, 8))
    np.save(tmp_path / "a.npy", rows)
    batches = list(fl.open(tmp_path / "a.npy").batches(30_000, shuffle="blocks"))
    assert_same(np.sort(np.concatenate(batches), axis=0), rows)


def test_batches_before_the_cut_of_a_compressed_file_are_delivered():
    whole, got = gzip.compress(npy(ROWS[:20_000]), 0), []
    with pytest.raises(fl.FormatError, match="truncated"):
        got += fl.open([whole, whole[: len(whole) // 2]]).batches(100)
    assert_same(np.concatenate(got), np.concatenate([ROWS[:20_000], ROWS[:9900]]))


def test_first_failed_check_is_reported_across_files_that_are_stored_differently():
    with pytest.raises(fl.CheckError) as caught:
        fl.open([npy(np.array([0, 9], "<i4")), npy(np.array([0, 8], ">i4"))], bounds=(0, 1))[::-1]
    assert (caught.value.index, caught.value.value) == (0, 8)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_link_that_is_pointed_elsewhere_is_a_change(tmp_path):
    for name, count in (("old", 9), ("new", 8)):
        np.save(tmp_path / name, np.arange(count))
    (link := tmp_path / "link").symlink_to("old.npy")
    ds = fl.open(link)
    assert ds[[1, 5]].tolist() == [1, 5]
    link.unlink()
    link.symlink_to("new.npy")
    with pytest.raises(fl.FormatError, match="Open it again"):
        ds[[1, 5]]


def test_fields_may_be_an_iterator(tmp_path):
    # Its last record proves the first guess at the schema wrong, so the file is read twice.
    fl.save(tmp_path / "a.tfrecord", {"x": fl.Ragged(np.arange(1001), [*range(1000), 1001])})
    assert len(fl.load(tmp_path / "a.tfrecord", fields=iter(["x"]))["x"]) == 1000
    fl.save(tmp_path / "a.tar", {"png": [b"one"]})
    assert fl.load(tmp_path / "a.tar", fields=iter(["jpg;png"]))["jpg;png"].tolist() == [b"one"]
