"""What happens around a job that is reading: to its files, to its cache, and to its neighbours."""

import gzip
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pytest

import fastload as fl
from fastload._storage import unpack

ROWS = np.arange(3_000_000, dtype="<u2").reshape(-1, 100)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or signals")


def pack(path, rows=ROWS):
    np.save(buffer := io.BytesIO(), rows)
    path.write_bytes(gzip.compress(buffer.getvalue(), 0))
    return path


@pytest.fixture
def path(tmp_path):
    return pack(tmp_path / "rows.npy.gz")


def entries(cache):
    return {file.name: file.stat().st_ino for file in cache.iterdir() if file.is_file()}


def leftovers(cache):
    return [file.name for file in cache.rglob("*") if file.suffix in (".partial", ".lock")]


def grow_old(cache):
    """As if a minute had passed since anyone was at work in the cache."""
    for name in leftovers(cache):
        os.utime(cache / "state" / name, (time.time() - 60,) * 2)


def reads_right(ds):
    return np.array_equal(ds[[29_999, 5, 700]], ROWS[[29_999, 5, 700]])


def run(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def during_unpack(monkeypatch, action):
    """Call `action` once, when the first chunk of a copy has been written."""
    chunks, left = unpack._chunks, [action]

    def interrupted(*arguments):
        for chunk in chunks(*arguments):
            yield chunk
            if left:
                left.pop()()

    monkeypatch.setattr(unpack, "_chunks", interrupted)


def test_chmod_of_the_data_spares_the_job_and_its_entry(path, cache):
    job = fl.open(path)
    assert reads_right(job)
    built = entries(cache)
    path.chmod(0o444)
    assert reads_right(fl.open(path))
    assert reads_right(job)
    assert entries(cache).items() >= built.items() != set()


def test_second_machine_with_its_own_copy_of_the_data_leaves_the_entry_alone(path, cache, tmp_path):
    assert reads_right(fl.open(path))
    built = entries(cache)
    os.replace(shutil.copy2(path, tmp_path / "copy"), path)
    assert reads_right(fl.open(path))
    assert entries(cache).items() >= built.items() != set()


def test_other_content_at_the_same_path_leaves_the_first_entry_alone(path, cache):
    assert reads_right(fl.open(path))
    built = entries(cache)
    assert fl.open(pack(path, ROWS + 1))[[9, 0]][:, 0].tolist() == [901, 1]
    assert built.items() < entries(cache).items()


def test_jobs_that_do_not_both_fit_do_not_evict_each_other_in_turn(
    path, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv("FASTLOAD_CACHE_BYTES", str(ROWS.nbytes * 3 // 2))
    first = fl.open(path)
    assert reads_right(first)
    evicted = entries(cache)
    second = fl.open(pack(tmp_path / "other.npy.gz"))
    assert reads_right(second)
    built = entries(cache)
    assert len(built) == 1
    assert built.keys() != evicted.keys()
    assert all(map(reads_right, [first, second] * 2))
    assert entries(cache) == built


def emptied(file):
    file.write_bytes(b"")


def zeroed(file):
    with file.open("r+b") as stream:
        stream.write(bytes(file.stat().st_size))


@posix
@pytest.mark.parametrize("room", ["", "0"], ids=["room", "no room"])
@pytest.mark.parametrize("mmap", [None, False])
@pytest.mark.parametrize("loss", [os.unlink, emptied, zeroed])
def test_copy_that_is_lost_in_mid_epoch_is_made_again(path, cache, loss, mmap, room, monkeypatch):
    expected = np.concatenate([*fl.open(ROWS).batches(200, shuffle=True, seed=1)])
    ds, found = fl.open(path, mmap=mmap, threads=4), []
    for batch in ds.batches(200, shuffle=True, seed=1):
        found.append(batch.copy())
        if len(found) in (3, 70):
            monkeypatch.setenv("FASTLOAD_CACHE_BYTES", room)
            for name in entries(cache):
                loss(cache / name)
    assert np.array_equal(np.concatenate(found), expected)
    assert reads_right(ds)
    assert room or len(entries(cache)) == 1


def test_copy_is_not_made_again_from_a_file_that_has_changed(path, cache):
    job = fl.open(path)
    assert reads_right(job)
    fl.files.clear_cache()
    pack(path, ROWS + 1)
    with pytest.raises(fl.FormatError, match="after it was opened"):
        reads_right(job)


SUSPENDED = """
import os, signal, sys, fastload
def suspend(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(".partial"):
        os.kill(os.getpid(), signal.SIGSTOP)
sys.addaudithook(suspend)
fastload.open(sys.argv[1])[[7, 1]]
"""
READS = "import sys, fastload; print(*(fastload.open(p)[[7, 1]][0, 0] for p in sys.argv[1:]))"


@posix
def test_suspended_job_does_not_hold_up_the_others(path, cache, tmp_path):
    with subprocess.Popen([sys.executable, "-c", SUSPENDED, path]) as job:
        try:
            assert os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1])
            grow_old(cache)
            command = [sys.executable, "-c", READS, path, pack(tmp_path / "other.npy.gz")]
            assert subprocess.check_output(command, timeout=30).split() == [b"700", b"700"]
            job.send_signal(signal.SIGCONT)
            assert job.wait(30) == 0
        finally:
            job.kill()
    assert (len(entries(cache)), leftovers(cache)) == (2, [])


@posix
def test_cache_is_private_to_the_user(path, tmp_path):
    job = fl.open(path, cache_dir=tmp_path / "mine")
    assert reads_right(job)
    files = [tmp_path / "mine", *(tmp_path / "mine").rglob("*")]
    assert len(files) > 3
    assert [file for file in files if file.stat().st_mode & 0o077] == []
    job.close()


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_forked_during_an_unpack_does_not_keep_the_lock(path, monkeypatch):
    children, results = [], []

    def fork_and_fail():
        if not (child := os.fork()):
            signal.pause()
        children.append(child)
        raise KeyboardInterrupt

    during_unpack(monkeypatch, fork_and_fail)
    try:
        with pytest.raises(KeyboardInterrupt):
            reads_right(fl.open(path, threads=1))
        thread = threading.Thread(target=lambda: results.append(reads_right(fl.open(path))))
        thread.start()
        thread.join(30)
        assert results == [True]
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


KILLED = """
import os, sys, fastload
from fastload._storage import unpack
chunks = unpack._chunks
def dying(*arguments):
    yield next(chunks(*arguments))
    os.kill(os.getpid(), 9)
unpack._chunks = dying
fastload.open(sys.argv[1])[[7, 1]]
"""


@posix
def test_next_run_removes_what_a_killed_unpack_left(path, cache, tmp_path):
    assert run(KILLED, path).returncode == -9
    assert len(leftovers(cache)) == 2
    grow_old(cache)
    assert reads_right(fl.open(pack(tmp_path / "other.npy.gz")))
    assert leftovers(cache) == []
    assert reads_right(fl.open(path))


LOADS = "import sys, fastload; fastload.load(sys.argv[1], rows=[7, 1])"
KILLED_LATER = (
    "import os, sys, fastload; (ds := fastload.open(sys.argv[1]))[[7, 1]]; os.kill(os.getpid(), 9)"
)


@posix
@pytest.mark.parametrize(
    "job",
    [
        KILLED.replace("yield next(chunks(*arguments))", "yield from chunks(*arguments)"),
        KILLED_LATER,
    ],
    ids=["writing", "reading"],
)
def test_next_run_removes_the_temporary_copy_of_a_killed_job(path, tmp_path, job):
    (scratch := tmp_path / "scratch").mkdir()
    no_cache = {"TMPDIR": str(scratch), "FASTLOAD_CACHE_BYTES": "0"}
    assert run(job, path, **no_cache).returncode == -9
    assert max(file.stat().st_size for file in scratch.rglob("*")) > ROWS.nbytes // 2
    assert run(LOADS, path, **no_cache).returncode == 0
    assert list(scratch.iterdir()) == []


def test_another_run_spares_the_temporary_copy_of_a_live_job(path, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("FASTLOAD_CACHE_BYTES", "0")
    job = fl.open(path)
    assert reads_right(job)
    files = set(scratch.rglob("*"))
    assert run(LOADS, path, TMPDIR=str(scratch)).returncode == 0
    assert set(scratch.rglob("*")) == files != set()
    assert reads_right(job)


@posix
def test_ctrl_c_during_an_unpack_leaves_nothing_and_the_dataset_works(path, cache, monkeypatch):
    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    during_unpack(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    ds = fl.open(path)
    with pytest.raises(KeyboardInterrupt):
        reads_right(ds)
    assert (entries(cache), leftovers(cache)) == ({}, [])
    assert reads_right(ds)


# Each look at a file of one particular size gives another inode number, as FUSE may.
SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
static unsigned long drift;
#define WRAP(name, first, type) int name(first file, struct type *found) { \
    int failed = ((int (*)(first, struct type *))dlsym(RTLD_NEXT, #name))(file, found); \
    if (!failed && found->st_size == atol(getenv("DRIFTING_SIZE"))) \
        found->st_ino += __atomic_add_fetch(&drift, 1, __ATOMIC_RELAXED); \
    return failed; }
WRAP(stat, const char *, stat) WRAP(stat64, const char *, stat64)
WRAP(fstat, int, stat) WRAP(fstat64, int, stat64)
"""
ON_FUSE = """
import os, sys, fastload
path = sys.argv[1]
print(os.stat(path).st_ino != os.stat(path).st_ino)
ds = fastload.open(path)
print(ds[[7, 1]][0, 0], sum(map(len, ds.batches(999, shuffle=True))), len(fastload.load(path)))
with open(path, "r+b") as file:
    file.write(b"?")
ds[[7, 1]]
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD")
def test_drifting_inode_numbers_are_no_change_but_a_write_is(path, tmp_path):
    shim = tmp_path / "shim.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim, "-ldl"]
    subprocess.run(build, input=SHIM, text=True, check=True)
    np.save(tmp_path / "rows.npy", ROWS)
    preload = f"{os.environ.get('LD_PRELOAD', '')} {shim}".strip()
    for file in path, tmp_path / "rows.npy":
        done = run(ON_FUSE, file, LD_PRELOAD=preload, DRIFTING_SIZE=str(file.stat().st_size))
        if done.stdout.startswith("False"):
            pytest.skip("this C library has no stat function to replace")
        assert done.stdout.split() == ["True", "700", "30000", "30000"], done.stderr
        assert "was replaced or rewritten" in done.stderr
