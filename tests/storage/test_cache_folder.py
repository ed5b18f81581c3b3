"""The cache's folder: bounded, shared by processes, and safe from kills, forks and Ctrl-C."""

import errno
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from fastload._storage.cache import locks
from fastload._storage.cache.folder import CacheFolder

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or file modes")
pytestmark = [
    pytest.mark.timeout(120),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
SIZE = 1000  # of an entry on disk


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def folder(root, monkeypatch):
    monkeypatch.delenv("FASTLOAD_CACHE_BYTES", raising=False)
    return CacheFolder(str(root))


@pytest.fixture
def bound(folder, monkeypatch):
    return lambda size: monkeypatch.setenv("FASTLOAD_CACHE_BYTES", str(size))


def content(key):
    return random.Random(key).randbytes(SIZE - 4)


def put(folder, key):
    return folder.get(key, lambda: [content(key)[:500], content(key)[500:]])


def read(entry):
    return Path(entry.path).read_bytes()[: entry.size]


def present(folder, keys):
    return "".join(key for key in keys if folder.find(key))


def leftovers(root):
    return [*root.rglob("*.partial"), *root.rglob("*.lock")]


def never():
    pytest.fail("the entry was built")


def stamp(path):
    stat = os.stat(path)
    return stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns


def fork(work, *args):
    if pid := os.fork():
        return pid
    try:
        work(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


@contextmanager
def sleeping_child(first=lambda: None):
    reader, writer = os.pipe()
    pid = fork(lambda: (first(), os.write(writer, b"."), time.sleep(100)))
    try:
        os.close(writer)
        assert os.read(reader, 1)
        yield
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


STALLED = """
import sys
from fastload._storage.cache.folder import CacheFolder
folder = CacheFolder(sys.argv[1])
held = folder.get("held", lambda: [bytes(996)])
def build():
    yield bytes(996)
    print(flush=True)
    sys.stdin.read()
folder.get("a", build, 996)
"""


@contextmanager
def stalled_process(root):
    """A process that holds one entry and is building "a", until it is killed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLED, root], **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_nothing_is_created_until_an_entry_is_built(folder, root):
    assert folder.find("a") is None
    assert folder.usage()[:2] == folder.clear()[:2] == (0, 0)
    assert not root.exists()


@pytest.mark.parametrize("key", ["", "../a/b", "\0\udcff", "x" * 5000], ids=range(4))
def test_entry_is_built_once_from_any_buffers(folder, key):
    grid = np.arange(6, dtype=">u2").reshape(2, 3)
    buffers = [b"ab", grid, grid[:0], grid[:, 1], np.zeros(1, "u1,<f4")]
    assert read(folder.get(key, lambda: buffers)) == b"".join(map(bytes, buffers))
    assert folder.get(key, never).size == 23
    assert read(folder.get("empty", list)) == b""


@pytest.mark.parametrize("hint", [0, 10, 996, 100_000])
def test_wrong_size_hint_does_not_change_the_entry(folder, hint):
    assert read(folder.get("a", lambda: [content("a")], hint)) == content("a")
    assert folder.usage()[:2] == (1, SIZE)


def test_folder_can_be_pickled_but_an_entry_cannot(folder):
    entry = put(folder, "a")
    assert pickle.loads(pickle.dumps(folder)).find("a") is entry
    with pytest.raises(TypeError, match="find it again"):
        pickle.dumps(entry)


@posix
def test_files_are_private(folder, root):
    entry = put(folder, "a")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [root, *root.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}
    assert set(root.iterdir()) == {Path(entry.path), root / "state"}


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: bytes(4), lambda d: d[:500], lambda d: d[::-1], lambda d: d + b"x"],
)
def test_damaged_entry_is_rebuilt(folder, bound, damage):
    bound(SIZE)
    path = Path(put(folder, "a").path)
    path.write_bytes(damage(path.read_bytes()))
    assert folder.find("a") is None
    assert read(put(folder, "a")) == content("a")


@posix
def test_entry_that_is_evicted_while_it_is_verified_is_rebuilt(folder, monkeypatch):
    path = put(folder, "a").path
    monkeypatch.setattr(folder, "find", lambda key: None)
    monkeypatch.setattr(locks, "checkpoint", lambda: os.unlink(path))
    os.utime(path)
    assert read(put(folder, "a")) == content("a")


def test_damaged_entry_in_use_is_neither_served_nor_replaced(folder):
    entry = put(folder, "a")
    Path(entry.path).write_bytes(b"damaged")
    assert folder.get("a", never) is None
    assert read(entry) == b"damaged"


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "x"), KeyError(), KeyboardInterrupt()])
def test_error_from_build_propagates_and_leaves_nothing(folder, root, error):
    def late():
        yield b"a"
        raise error

    for build in (late, lambda: list(late())):
        with pytest.raises(type(error)) as caught:
            folder.get("a", build)
        assert caught.value is error
        assert (leftovers(root), folder.usage().entries) == ([], 0)


def test_unwritable_folder_gives_no_entry(root):
    root.write_text("not even root can write below a file")
    assert CacheFolder(str(root / "below")).get("a", never) is None


def test_read_only_folder_still_serves_its_entries(folder, monkeypatch):
    def refuse(path, flags):
        raise OSError(errno.EROFS, "read-only")

    put(folder, "a")
    monkeypatch.setattr(locks, "private", refuse)
    assert read(folder.get("a", never)) == content("a")
    assert folder.get("b", never) is None


@posix
@pytest.mark.parametrize("most", [0, 10, 30, 700, SIZE - 1])
def test_full_disk_gives_no_entry_and_can_be_cleared(folder, root, most):
    def work():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert put(folder, "b") is None
        assert leftovers(root) == []
        assert folder.clear()[:2] == (1, SIZE)

    put(folder, "a")
    assert succeeded(fork(work))
    assert read(put(folder, "b")) == content("b")


@pytest.mark.parametrize("text", ["10GB", "-1", "1e9", "1.5"])
def test_malformed_bound_is_named(folder, bound, text):
    bound(text)
    for call in (lambda: put(folder, "a"), folder.usage, folder.clear):
        with pytest.raises(ValueError, match=f"FASTLOAD_CACHE_BYTES.*'{text}'"):
            call()


def test_default_bound_is_half_of_what_is_free_or_cached(folder, root, monkeypatch):
    def disk_usage(path, real=shutil.disk_usage):
        used = sum(file.stat().st_size for file in root.glob("?" * 40))
        return real(path)._replace(free=7 * SIZE - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    for key in "abcdef":
        put(folder, key)
    assert folder.usage() == (3, 3 * SIZE, 3.5 * SIZE)


def test_least_recently_used_entry_that_nobody_holds_is_evicted(folder, root, bound):
    bound(4 * SIZE)
    held = put(folder, "a")
    before = stamp(held.path)
    for key in "bcd" + "b" * 1000 + "ef":
        put(folder, key)
    assert present(folder, "abcdef") == "abef"
    assert stamp(held.path) == before
    assert sum(file.stat().st_size for file in (root / "state").iterdir()) < 12_000


def test_entry_that_cannot_fit_evicts_nothing(folder, root, bound):
    bound(3 * SIZE + 100)
    held = [put(folder, key) for key in "ab"]
    put(folder, "c")
    assert folder.get("d", never, 2 * SIZE) is None
    assert folder.get("d", lambda: [bytes(2 * SIZE)]) is None
    assert (present(folder, "abcd"), leftovers(root)) == ("abc", [])
    held.clear()
    assert folder.get("d", lambda: [bytes(2 * SIZE)])


def test_only_the_caches_own_files_are_removed(folder, root, bound):
    (root / "state").mkdir(parents=True)
    (root / ("b" * 40)).mkdir()
    names = ["notes", "a" * 41, "poetry.lock", ".x.npy.0123456789ab.partial", "state/x.lock"]
    for name in [*names, "a" * 40, "a" * 40 + ".lock", f".{'c' * 40}.0123456789ab.partial"]:
        (root / name).write_bytes(bytes(SIZE))
    bound(SIZE)
    assert put(folder, "a")
    assert folder.clear() == (1, SIZE, SIZE)
    left = {path.relative_to(root).as_posix() for path in root.rglob("*")}
    assert left == {*names, "b" * 40, "state", "state/fastload.total", "state/fastload.used"}


@posix
def test_folder_that_is_deleted_during_a_run_is_made_again(folder, root):
    entries = [put(folder, "a")]
    shutil.rmtree(root)
    entries.append(put(folder, "a"))
    assert folder.clear().entries == 0
    assert read(entries[1]) == content("a")


@posix
def test_many_entries_need_few_descriptors_and_few_listings(folder, bound, monkeypatch):
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    bound(1000 * SIZE)
    descriptors = psutil.Process().num_fds()
    held = [put(folder, str(n)) for n in range(1000)]
    assert psutil.Process().num_fds() <= descriptors + 1
    assert not any(put(folder, f"refused {n}") for n in range(30))
    assert len(listings) <= 3
    del held[100:]
    assert all(put(folder, f"more {n}") for n in range(200))
    assert len(listings) <= 12
    assert folder.usage().size <= 1000 * SIZE
    assert [read(entry) for entry in held] == [content(str(n)) for n in range(100)]


def test_other_process_keeps_its_entry_and_its_room_until_it_is_killed(folder, root, bound):
    bound(2 * SIZE)
    with stalled_process(root):
        assert put(folder, "b") is None
        assert folder.clear().entries == 0
        assert len(leftovers(root)) == 2
    assert folder.get("b", lambda: [bytes(2 * SIZE - 4)])
    assert leftovers(root) == []


def test_next_run_removes_what_a_killed_one_left(folder, root):
    with stalled_process(root):
        pass
    assert folder.find("other") is None
    assert sorted(os.listdir(root / "state")) == ["fastload.total", "fastload.used"]


def test_wait_can_be_given_up_and_ends_when_the_builder_dies(folder, root, monkeypatch):
    with stalled_process(root) as process:
        monkeypatch.setattr(locks, "checkpoint", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            folder.get("a", never)
        monkeypatch.setattr(locks, "checkpoint", lambda: (process.kill(), process.wait()))
        assert read(put(folder, "a")) == content("a")
    assert leftovers(root) == []


def test_one_thread_builds_while_the_others_wait(folder):
    builds = []

    def build():
        builds.append(time.sleep(0.05))
        yield b"abc"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: read(folder.get("a", build)), range(8))) == {b"abc"}
    assert len(builds) == 1


@posix
def test_one_process_builds_while_the_others_wait(folder, tmp_path):
    def build(key):
        with open(tmp_path / "builds", "a") as log:
            log.write(key)
        yield content(key)

    def work():
        for key in "abcdefghij":
            assert read(folder.get(key, lambda key=key: build(key))) == content(key)

    assert [succeeded(pid) for pid in [fork(work) for _ in range(4)]] == [True] * 4
    assert (tmp_path / "builds").read_text() == "abcdefghij"


@posix
def test_racing_processes_keep_the_bound_and_their_entries(folder, root, bound):
    def work(seed):
        rng, held = random.Random(seed), []
        for _ in range(100):
            key = str(rng.randrange(30))
            entry = put(folder, key)
            held = [*held[-1:], (key, entry, stamp(entry.path))]
            for key, entry, before in held:
                assert (read(entry), stamp(entry.path)) == (content(key), before)
            gate = str(root / "state" / "fastload.total")
            assert locks.with_lock(gate, lambda _: folder.usage().size, keep=True) <= 15 * SIZE
            if rng.random() < 0.03:
                folder.clear()

    bound(15 * SIZE)
    assert [succeeded(pid) for pid in [fork(work, n) for n in range(4)]] == [True] * 4
    assert leftovers(root) == []


@posix
def test_parent_and_forked_child_each_hold_their_own_entries(folder):
    held = {key: put(folder, key) for key in "abc"}
    with sleeping_child(lambda: held.update(a=None, c=None)):
        del held["b"], held["c"]
        put(folder, "d")
        assert (folder.clear().entries, present(folder, "abcd")) == (2, "ab")
    assert (folder.clear().entries, present(folder, "abcd")) == (1, "a")


@posix
def test_child_holds_entries_but_no_locks_after_its_parent_dies(folder, root):
    reader, writer = os.pipe()

    def build():
        yield b"a"
        fork(lambda: (os.write(writer, b"%10d" % os.getpid()), time.sleep(100)))
        os._exit(0)

    def parent():
        held = put(folder, "held")
        folder.get("a", build)
        return held

    assert succeeded(fork(parent))
    os.close(writer)
    orphan = int(os.read(reader, 10))
    try:
        assert read(put(folder, "a")) == content("a")
        assert (folder.clear().entries, leftovers(root)) == (1, [])
        assert folder.find("held")
    finally:
        os.close(reader)
        os.kill(orphan, signal.SIGKILL)


@posix
def test_child_forked_while_a_thread_is_busy_can_use_the_cache(folder, bound):
    def churn():
        while not done.is_set():
            put(folder, str(random.randrange(20)))

    def work():
        assert read(put(folder, "child")) == content("child")

    bound(5 * SIZE)
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(churn)
        try:
            assert all(succeeded(fork(work)) for _ in range(15))
        finally:
            done.set()
        busy.result()


@posix
def test_ctrl_c_at_any_moment_leaves_no_partial_file_or_held_lock(folder, root, bound):
    def work():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python drops an interrupt that arrives in a finalizer.
        sys.unraisablehook = lambda _: None
        rng, errors = random.Random(0), []
        for n in range(500):
            entry = None
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1.5e-3))
                entry = put(folder, str(n))
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as error:
                errors.append(error)  # A notebook keeps the traceback, and so its frames.
            assert not list(root.rglob("*.partial"))
            for path in [*leftovers(root), *root.rglob("*.total")]:
                locks.with_lock(str(path), id, wait=False, keep=path.suffix == ".total")
            assert entry is None or read(entry) == content(str(n))
        assert errors

    bound(100 * SIZE)
    assert succeeded(fork(work))


def test_file_system_without_locks_still_works(folder, root, bound, monkeypatch):
    def unsupported(file, on):
        raise OSError(errno.ENOLCK, "no locks")

    def overtaken():
        held.append(put(folder, "a"))
        held.append(stamp(held[0].path))
        yield content("a")

    monkeypatch.setattr(locks, "_set_lock", unsupported)
    bound(3 * SIZE)
    held = []
    assert stamp(folder.get("a", overtaken).path) == held[1]
    for key in "bcde":
        assert read(put(folder, key)) == content(key)
    assert (present(folder, "abcde"), leftovers(root)) == ("ade", [])
    held.clear()
    assert folder.clear().entries == 3
