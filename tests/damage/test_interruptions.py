"""A save that fails leaves the old file whole, and Ctrl-C stops a load."""

import errno
import gzip
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from handmade import WRITABLE, assert_same, npy_with_header, sample, write
from tfrecords import example, frame, ints

import fastload as fl

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
SAMPLES = {format: sample(format, 20).data for format in WRITABLE}
SAMPLES["tfrecord"] = {"id": np.arange(20)}
every_writer = pytest.mark.parametrize("format", SAMPLES)
packed_or_not = pytest.mark.parametrize("compression", [None, "gzip"])


@pytest.fixture
def old(tmp_path):
    return write(tmp_path / "data", b"old")


def folder_of(path):
    return {each.name: each.read_bytes() for each in path.parent.iterdir()}


@every_writer
@packed_or_not
def test_error_in_the_iterable_leaves_only_the_old_file(old, format, compression):
    def batches():
        yield from [SAMPLES[format]] * 2
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fl.save(old, batches(), format=format, compression=compression)
    assert folder_of(old) == {"data": b"old"}


@posix
@every_writer
@packed_or_not
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_full_disk_leaves_only_the_old_file(old, format, compression, share):
    """A cap on file size makes the system cut a write short and then fail, as a full disk does."""
    import resource

    def save():
        fl.save(old, iter([SAMPLES[format]] * 2), format=format, compression=compression)

    save()
    room, before = int(old.stat().st_size * share), folder_of(old)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert folder_of(old) == before


def test_disk_that_proves_full_at_the_sync_leaves_only_the_old_file(old, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        fl.save(old, np.arange(3), format="npy")
    assert folder_of(old) == {"data": b"old"}


KILLED = """
import sys, numpy as np, fastload as fl

def batches():
    yield from [np.ones((1000, 100))] * 3
    print("writing", flush=True)
    sys.stdin.read()

fl.save(sys.argv[1], batches())
"""


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs.gz", "a.npz"])
def test_killed_save_leaves_the_old_file_and_nothing_that_a_glob_finds(tmp_path, name):
    path = tmp_path / name
    fl.save(path, np.zeros((2, 100)))
    before, pipes = fl.load(path), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED, path], text=True, **pipes) as writer:
        assert writer.stdout.readline() == "writing\n"
        writer.kill()
        writer.wait()
    assert_same(fl.load(str(tmp_path / "*")), before)


# The timer and the measure are both in processor time, which a busy machine doesn't stretch.
INTERRUPTED = """
import signal, sys, threading, time, numpy as np, fastload as fl

path, threads = sys.argv[1], int(sys.argv[3])
load = eval("lambda: " + sys.argv[2])
signal.signal(signal.SIGPROF, signal.default_int_handler)
due = time.process_time() + 0.1
signal.setitimer(signal.ITIMER_PROF, 0.1)
try:
    load()
except KeyboardInterrupt:
    # Work that went on behind the caller's back would count too.
    deadline = time.monotonic() + 30
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    print((time.process_time() - due) / threads, threading.active_count())
# Python exits by SIGINT if its last eval was interrupted, as one in a lazy import may have been.
eval("0")
"""
GIB = 1 << 30


def sparse_npy(path, shape):
    write(path, npy_with_header(repr({"descr": "|u1", "fortran_order": False, "shape": shape})))
    os.truncate(path, path.stat().st_size + 2 * GIB)


def gzip_of_zeros(path):
    write(path, gzip.compress(bytes(1 << 20)) * 2048)


def examples(path):
    write(path, frame(example(x=ints(*range(1000, 1100)))) * 20_000)


LONG_LOADS = {
    "plain": (lambda path: sparse_npy(path, (2 * GIB,)), "path"),
    "one-row": (lambda path: sparse_npy(path, (1, 2 * GIB)), "path"),
    "converted": (lambda path: sparse_npy(path, (2 * GIB,)), "path, convert='int8'"),
    "gzip": (gzip_of_zeros, "path, format=fl.Layout('u1')"),
    "gzip-shards": (gzip_of_zeros, "[path] * 2, format=fl.Layout('u1')"),
    "tfrecord": (examples, "[path] * 200"),
    "tfrecord-indexed": (examples, "[path] * 2000, rows=[0]"),
}


@posix
@pytest.mark.memory
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("key", LONG_LOADS)
def test_interrupt_stops_a_long_load_within_half_a_second(tmp_path, key, threads):
    make, arguments = LONG_LOADS[key]
    make(tmp_path / "data")
    call = f"fl.load({arguments}, threads=threads)"
    command = [sys.executable, "-c", INTERRUPTED, tmp_path / "data", call, str(threads)]
    delay, threads_left = subprocess.check_output(command, text=True).split()
    assert float(delay) < 0.5
    assert threads_left == "1"


@posix
def test_ctrl_c_stops_a_load_that_waits_on_a_pipe():
    program = (
        "import signal, sys, fastload as fl\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "fl.load(sys.stdin.buffer, format=fl.Layout('u1'), threads=4)"
    )
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as reader:
        reader.stdin.write(bytes(1 << 20))  # More than a pipe holds, so the load has begun.
        reader.stdin.flush()
        # Python misses a signal that comes between two reads of one buffered call.
        with pytest.raises(subprocess.TimeoutExpired):
            reader.wait(0.3)
        reader.send_signal(signal.SIGINT)
        assert reader.wait(30) == -signal.SIGINT


AT_ANY_MOMENT = """
import faulthandler, random, signal, sys, threading, time, fastload as fl

path, call = sys.argv[1], eval("lambda: " + sys.argv[2])
faulthandler.dump_traceback_later(200, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
ds, rng, kept = fl.open(path, threads=3), random.Random(0), []
sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finalizer.
start = time.perf_counter(), call(), time.perf_counter()
for _ in range(int(sys.argv[3])):
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, min(start[2] - start[0], 0.004)))
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt as error:
        kept = [*kept[-1:], error]  # Its traceback keeps the interrupted frames alive.
signal.setitimer(signal.ITIMER_REAL, 0)
assert call() == start[1]
while threading.active_count() > 1:
    time.sleep(0.01)
print(len(kept))
"""


@posix
@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("npy", "len(fl.load(path, threads=3))"),
        ("tfrecord", "len(fl.load([path] * 3, threads=3))"),
        ("npy", "len(list(ds.batches(500, shuffle='blocks')))"),
    ],
)
def test_interrupt_at_any_moment_ends_the_call_and_leaves_no_thread(tmp_path, kind, call):
    path = tmp_path / f"data.{kind}"
    fl.save(path, np.zeros((5000, 1000), "u1") if kind == "npy" else {"x": np.ones((2000, 50))})
    command = [sys.executable, "-c", AT_ANY_MOMENT, path, call, "700"]
    assert subprocess.check_output(command, text=True) == "2\n"
