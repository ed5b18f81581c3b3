"""Forks, descriptors and memory, each observed in a process of its own."""

import gzip
import os
import subprocess
import sys
import textwrap

import pytest
from tfrecords import example, frame, ints, numbered, tfrecord, write_shards

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or resource limits")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MIB = 2**20

PRELUDE = """
import multiprocessing, os, pathlib, sys
import numpy as np, psutil
import fastload as fl

def proc(file, name):
    words = pathlib.Path("/proc/self", file).read_text().split()
    return int(words[words.index(name + ":") + 1])

def peak():
    return proc("status", "VmHWM") * 1024  # ru_maxrss would be inherited from pytest
"""


@pytest.fixture
def run(tmp_path):
    """Run a program in `tmp_path` and return the integers that it prints."""

    def run(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return [int(word) for word in done.stdout.split()]

    return run


def sparse(path, size):
    path.touch()
    os.truncate(path, size)


@posix
def test_fork_during_threaded_work_leaves_child_and_parent_working(run, tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(tfrecord(numbered(range(100))) * 1000)
    totals = run("""
        def child():
            print(fl.load("a.tfrecord", fields="id", threads=4).sum())
            print(sum(batch.sum() for batch in ds.batches(5000, shuffle=True)), flush=True)

        fl.load("a.tfrecord", threads=4)
        ds = fl.open("a.tfrecord", fields="id", threads=4)
        steps = iter(ds.batches(5000, shuffle=True, prefetch=4))
        total = 0
        for _ in range(3):
            total += next(steps).sum()
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(60)
        print(total + sum(batch.sum() for batch in steps))
    """)
    assert totals == [4950 * 1000] * 7


def test_program_exits_with_an_iterator_still_alive(run):
    assert run("steps = iter(fl.open(np.arange(1000)).batches(1)); print(*next(steps))") == [0]


def test_program_exits_while_batches_wait_for_a_block_shuffles_windows(run):
    delivered = run("""
        import time
        from fastload._batching import readahead as steps, schedules

        def slowly(*arguments, read=steps.prefetch):
            time.sleep(0.1)
            return read(*arguments)

        steps.prefetch = slowly
        ds = fl.open(np.arange(6400), threads=1)
        schedules.RUN_SIZE = 8 * 50  # A batch then takes four windows.
        alive = iter(ds.batches(3200, shuffle="blocks"))
        print(len(next(alive)))
        time.sleep(0.05)
    """)
    assert delivered == [3200]


def test_iterator_that_is_collected_on_the_thread_that_reads_windows_ends(run):
    left = run("""
        import gc, itertools, threading, time
        from fastload._batching import readahead as steps, schedules

        def collecting(*arguments, read=steps.prefetch):
            if next(numbers) == 2:
                dropped.wait()
                time.sleep(0.1)  # so that a worker is waiting for this window
                gc.collect()
                collected.set()
            return read(*arguments)

        gc.disable()
        numbers = itertools.count()
        steps.prefetch, dropped, collected = collecting, threading.Event(), threading.Event()
        cycle = [iter(fl.open(np.arange(6400), threads=1).batches(1600, shuffle="blocks"))]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        dropped.set()
        print(int(collected.wait(20)), flush=True)
        os._exit(0)
    """)
    assert left == [1]


@linux
@pytest.mark.memory
def test_many_small_gzip_files_take_little_memory(run, tmp_path):
    for k in range(300):
        (tmp_path / f"{k}.tfrecord.gz").write_bytes(gzip.compress(frame(example(id=ints(k))) * 200))
    rows, growth = run("""
        before = peak()
        print(len(fl.load("*.gz", fields="id", threads=1)), peak() - before)
    """)
    assert rows == 60_000
    assert growth < 32 * MIB


@linux
@pytest.mark.memory
def test_gather_of_many_tiny_rows_takes_little_more_than_its_result(run):
    [growth] = run("""
        ds, rows = fl.open(np.zeros(1000, "u1"), threads=1), np.full(4 << 20, 7)
        before = peak()
        ds[rows]
        print(peak() - before)
    """)
    assert growth < (4 + 32) * MIB


@posix
@pytest.mark.parametrize("format", ["'tfrecord', fields='id'", "fl.Layout('<u2'), mmap=True"])
@pytest.mark.slow
def test_ten_thousand_shards_work_with_256_descriptors(run, tmp_path, format):
    for i in range(10_000):
        data = i.to_bytes(2, "little") if "Layout" in format else frame(example(id=ints(i)))
        (tmp_path / f"part-{i}").write_bytes(data)
    delivered = run(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        with fl.open("part-*", format={format}) as ds:
            print(*np.concatenate(list(ds.batches(1000, shuffle=True))))
    """)
    assert sorted(delivered) == list(range(10_000))


@posix
def test_close_releases_every_descriptor(run, tmp_path):
    write_shards(tmp_path, [5] * 20)
    before, after = run("""
        print(psutil.Process().num_fds())
        with fl.open("part-*") as ds:
            list(ds.batches(8, shuffle=True))
        print(psutil.Process().num_fds())
    """)
    assert after == before


@linux
@pytest.mark.memory
def test_forked_workers_keep_their_private_memory_flat(run, tmp_path):
    tiny = tfrecord(example(id=ints(i)) for i in range(100))
    (tmp_path / "a.tfrecord").write_bytes(tiny * 10_000)
    growth = run("""
        def work(rank):
            ds[:1000]
            before = psutil.Process().memory_full_info().uss
            batches = ds.batches(1000, shuffle=True, rank=rank, world_size=2, drop_last=False)
            assert sum(map(len, batches)) == 500_000
            return psutil.Process().memory_full_info().uss - before

        ds = fl.open("a.tfrecord", fields="id")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(work, [0, 1]))
    """)
    assert len(growth) == 2
    assert max(growth) < 16 * MIB


@linux
@pytest.mark.memory
@pytest.mark.parametrize(
    ("mmap", "files", "size", "mapped"),
    [(False, 1, 256, 0), (None, 1, 600, 600), (None, 6, 100, 600)],
)
def test_random_windows_over_token_files_keep_only_the_batches_and_the_mapped_pages(
    run, tmp_path, mmap, files, size, mapped
):
    for k in range(files):
        sparse(tmp_path / f"{k}.bin", size * MIB)
    delivered, growth = run(f"""
        before = peak()
        windows = fl.open("*.bin", format=fl.Layout("<u2"), mmap={mmap}, threads=2).windows(2048)
        print(sum(batch.nbytes for batch in windows.batches(64, shuffle=True)), peak() - before)
    """)
    assert delivered == files * size * MIB
    assert growth < (32 + mapped) * MIB


@linux
@pytest.mark.memory
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_shuffle_needs_no_memory_for_each_record(run, tmp_path, shuffle):
    sparse(tmp_path / "tokens.bin", 2**33)
    steps, size, growth = run(f"""
        before = peak()
        ds = fl.open("tokens.bin", format=fl.Layout("u1"), mmap=False)
        batches = ds.batches(64, shuffle={shuffle!r})
        print(len(batches), len(next(iter(batches))), peak() - before)
    """)
    assert (steps, size) == (2**27, 64)
    assert growth < 256 * MIB


@linux
@pytest.mark.memory
def test_compressed_file_streams_in_bounded_memory(run, tmp_path):
    mebibyte = gzip.compress(frame(b"\xff" * (2**14 - 16)) * 64)
    (tmp_path / "a.tfrecord.gz").write_bytes(mebibyte * 256)
    records, growth = run("""
        before = peak()
        ds = fl.open("a.tfrecord.gz", format="tfrecord-raw")
        print(sum(map(len, ds.batches(64))), peak() - before)
    """)
    assert records == 64 * 256
    assert growth < 96 * MIB


@linux
@pytest.mark.memory
def test_saving_batches_takes_bounded_memory(run, tmp_path):
    (growth,) = run("""
        before = peak()
        fl.save("a.tfrecord", ({"x": np.ones((256, 1024), "float32")} for _ in range(128)))
        print(peak() - before)
    """)
    assert (tmp_path / "a.tfrecord").stat().st_size > 128 * MIB
    assert growth < 48 * MIB


@linux
@pytest.mark.memory
def test_block_shuffle_reads_a_ranks_share_once_in_large_pieces(run, tmp_path):
    sparse(tmp_path / "rows.bin", 1024 * MIB)
    records, read, calls, growth = run("""
        before = peak()
        ds = fl.open("rows.bin", format=fl.Layout([("x", "u1", (1024,))]), fields="x")
        batches = ds.batches(1024, shuffle="blocks", rank=1, world_size=2, drop_last=True)
        chars, calls = proc("io", "rchar"), proc("io", "syscr")
        print(sum(map(len, batches)), proc("io", "rchar") - chars, proc("io", "syscr") - calls)
        print(peak() - before)
    """)
    assert records == 2**19
    assert read < 1.25 * 512 * MIB
    assert calls < records / 32
    assert growth < 224 * MIB


@linux
@pytest.mark.memory
def test_windows_of_varying_size_do_not_pile_up(run, tmp_path):
    with (tmp_path / "rows.bin").open("wb") as file:
        for k in range(20_000):
            file.write((size := 1000 + k * 7919 % 50_000).to_bytes(4, "little"))
            file.seek(size, os.SEEK_CUR)
        file.truncate()
    records, growth = run("""
        before = peak()
        ds = fl.open("rows.bin", format=fl.Layout([("n", "<u4"), ("x", "u1", ("n",))]), fields="n")
        print(sum(map(len, ds.batches(64, shuffle="blocks"))), peak() - before)
    """)
    assert records == 20_000
    assert growth < 192 * MIB
