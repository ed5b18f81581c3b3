"""The cache's folder: bounded, shared by processes, and safe from kills, forks and Ctrl-C."""

import errno
import os
import random
import shutil
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import fastload as fl
from fastload._core.source import ByteSource
from fastload._storage.cache import folder, locks
from fastload._storage.cache.cache import Cache

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals or file modes")
both_sizes = pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
pytestmark = [
    pytest.mark.timeout(120),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
SIZE = 1000  # of an entry on disk


class Source(ByteSource):
    def identity(self):
        return "name", "fingerprint"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTLOAD_CACHE_BYTES", raising=False)
    monkeypatch.setenv("FASTLOAD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bound(root, monkeypatch):
    return lambda size: monkeypatch.setenv("FASTLOAD_CACHE_BYTES", str(size))


def content(key):
    return random.Random(key).randbytes(SIZE - 4)


def get(key, build=None, large=False, size=None, job=None):
    """An entry's content. Without `job`, each call is a job of its own."""
    if not job:
        time.sleep(0.02 if sys.platform == "win32" else 0)  # Its clock is coarse.
        job = Cache()
    if not large:
        return job.read(Source(), key, build)
    entry = job.open(Source(), key, build, size)
    return entry and entry.read(entry.size, 0)


def put(key, large=False, job=None):
    return get(key, lambda: [content(key)[:500], content(key)[500:]], large, SIZE - 4, job)


def present(keys, large=False):
    return "".join(key for key in keys if get(key, large=large))


def usage():
    info = fl.files.cache_info()
    return info["entries"], info["bytes"]


def leftovers(root):
    return [*root.rglob("*.partial"), *root.rglob("*.lock")]


def never():
    pytest.fail("the entry was built")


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


def test_nothing_is_created_until_an_entry_is_built(root):
    assert get("a") is get("a", large=True) is None
    assert usage() == tuple(fl.files.clear_cache().values()) == (0, 0)
    assert not root.exists()


@both_sizes
@pytest.mark.parametrize("key", ["", "../a/b", "\0\udcff", "x" * 5000], ids=range(4))
def test_entry_is_built_once_from_any_buffers(root, key, large):
    grid = np.arange(6, dtype=">u2").reshape(2, 3)
    buffers = [b"ab", grid, grid[:0], grid[:, 1], np.zeros(1, "u1,<f4")]
    assert get(key, lambda: buffers, large) == b"".join(map(bytes, buffers))
    assert len(get(key, never, large)) == 23
    assert get("empty", list, large) == get("empty", never, large) == b""


@pytest.mark.parametrize("hint", [0, 10, 996, 100_000])
def test_wrong_size_hint_does_not_change_the_entry(root, hint):
    assert get("a", lambda: [content("a")], True, hint) == content("a")
    assert usage() == (1, SIZE)


@posix
def test_files_are_private(root):
    put("a")
    put("b", large=True)
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [root, *root.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


@both_sizes
@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: bytes(4), lambda d: d[:500], lambda d: d[::-1], lambda d: d + b"x"],
)
def test_damaged_entry_is_rebuilt(root, bound, damage, large):
    bound(SIZE * 3 // 2)
    put("a", large)
    (path,) = root.glob("?" * 40)
    path.write_bytes(damage(path.read_bytes()))
    assert get("a", large=large) is None
    assert put("a", large) == content("a")


@posix
def test_damage_that_keeps_the_size_and_the_mtime_is_found(root):
    put("a", large=True)
    (path,) = root.glob("?" * 40)
    before = path.stat()
    time.sleep(0.02)
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert get("a", large=True) is None


def test_large_entry_is_read_through_only_once_after_the_folder_is_copied(root, monkeypatch):
    checks, sound = [], folder._sound
    monkeypatch.setattr(folder, "_sound", lambda *given: checks.append(1) or sound(*given))
    assert put("a", large=True) == get("a", never, True) == content("a")
    assert checks == []
    shutil.copytree(root.rename(root.with_name("old")), root, copy_function=shutil.copy)
    assert get("a", never, True) == get("a", never, True) == content("a")
    assert checks == [1]


def test_large_entry_that_vanishes_says_so_and_is_made_again(root):
    job = Cache()
    entry = job.open(Source(), "a", lambda: [content("a")])
    fl.files.clear_cache()
    with pytest.raises(fl.FormatError, match="was removed"):
        entry.read(10, 0)
    assert put("a", True, job) == content("a")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "x"), KeyError(), KeyboardInterrupt()])
def test_error_from_build_propagates_and_leaves_nothing(root, error):
    def late():
        yield b"a"
        raise error

    for build in (late, lambda: list(late())):
        with pytest.raises(type(error)) as caught:
            get("a", build)
        assert caught.value is error
        assert (leftovers(root), usage()) == ([], (0, 0))


def test_unwritable_folder_gives_no_entry(root):
    root.write_text("not even root can write below a file")
    assert get("a", never, job=Cache(root / "below")) is None


@both_sizes
def test_read_only_folder_still_serves_its_entries(root, monkeypatch, large):
    def refuse(*_):
        raise OSError(errno.EROFS, "read-only")

    put("a", large)
    shutil.rmtree(root / "state")
    monkeypatch.setattr(locks, "private", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert get("a", never, large) == content("a")
    assert get("b", never, large) is None


@posix
@both_sizes
@pytest.mark.parametrize("most", [0, 30, 700, SIZE - 1])
def test_full_disk_gives_no_entry_and_can_be_cleared(root, most, large):
    def work():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert put("b", large) is None
        assert leftovers(root) == []
        assert fl.files.clear_cache() == {"entries": 1, "bytes": SIZE}

    put("a", large)
    assert succeeded(fork(work))
    assert put("b", large) == content("b")


@pytest.mark.parametrize("text", ["10GB", "-1", "1e9", "1.5"])
def test_malformed_bound_is_named(bound, text):
    bound(text)
    for call in (lambda: put("a"), usage):
        with pytest.raises(ValueError, match=f"FASTLOAD_CACHE_BYTES.*'{text}'"):
            call()


def test_default_bound_is_half_of_what_is_free_or_cached(root, monkeypatch):
    def disk_usage(path, real=shutil.disk_usage):
        used = sum(file.stat().st_size for file in root.glob("?" * 40))
        used += sum(getattr(f.stat(), "st_blocks", 0) * 512 for f in root.rglob("*.partial"))
        return real(path)._replace(free=7 * SIZE - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    for key in "abcdef":
        put(key)
    assert (*usage(), fl.files.cache_info()["limit"]) == (3, 3 * SIZE, 3.5 * SIZE)


@both_sizes
def test_least_recently_used_entry_is_evicted(bound, large):
    bound(4 * SIZE + 900)
    for key in "abcd" + "ab" + "ef":
        put(key, large)
    assert present("abcdef", large) == "abef"


def test_job_evicts_nothing_that_was_used_since_it_began(bound):
    bound(3 * SIZE)
    for key in "abc":
        put(key)
    job = Cache()
    get("a")  # by another job
    assert [bool(put(key, job=job)) for key in "bde"] == [True, True, False]
    assert present("abcde") == "abd"


def test_entry_that_cannot_fit_evicts_nothing(root, bound):
    bound(3 * SIZE + 100)
    put("c")
    job = Cache()
    for key in "ab":
        put(key, job=job)
    assert get("d", never, True, 2 * SIZE, job) is None
    assert get("d", lambda: [bytes(2 * SIZE)], job=job) is None
    assert (present("abcd"), leftovers(root)) == ("abc", [])
    assert get("d", lambda: [bytes(2 * SIZE)])


def test_only_the_caches_own_files_are_removed(root, bound):
    (root / "state").mkdir(parents=True)
    (root / ("b" * 40)).mkdir()
    names = ["notes", "a" * 41, "poetry.lock", ".x.npy.0123456789ab.partial", "state/x.lock"]
    for name in [*names, "a" * 40, f"state/{'c' * 40}.0123456789ab.partial"]:
        (root / name).write_bytes(bytes(SIZE))
        os.utime(root / name, (1e9, 1e9))
    bound(SIZE)
    assert put("a")
    assert fl.files.clear_cache() == {"entries": 1, "bytes": SIZE}
    left = {path.relative_to(root).as_posix() for path in root.rglob("*")}
    assert left == {*names, "b" * 40, "state"}


def test_folder_that_is_deleted_during_a_run_is_made_again(root):
    put("a", job=(job := Cache()))
    shutil.rmtree(root)
    assert put("a", job=job) == get("a", never) == content("a")


@posix
def test_many_entries_need_no_descriptors_and_few_listings(root, bound, monkeypatch):
    listings, entries = [], folder.CacheFolder.entries
    monkeypatch.setattr(folder.CacheFolder, "entries", lambda f: listings.append(1) or entries(f))
    monkeypatch.setattr(folder, "LISTING_LASTS", 1e9)
    bound(160 * SIZE)
    job, descriptors = Cache(), psutil.Process().num_fds()
    held = [job.open(Source(), str(n), lambda n=n: [content(n)], SIZE - 4) for n in range(160)]
    assert psutil.Process().num_fds() <= descriptors
    assert [entry and entry.read(SIZE, 0) for entry in held] == [
        *map(content, range(140)),
        *[None] * 20,
    ]
    job = Cache()
    assert all(put(f"more {n}", job=job) for n in range(40))
    assert len(listings) <= 60
    assert usage()[1] <= 160 * SIZE


def test_entry_that_is_being_built_keeps_its_room(root, bound):
    def build():
        assert put("b") is None
        assert fl.files.clear_cache()["entries"] == 0
        yield content("a")

    bound(SIZE * 3 // 2)
    assert get("a", build, True, SIZE - 4) == content("a")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.01)
    monkeypatch.setattr(locks, "PATIENCE", 0.5)


def test_slow_builder_keeps_its_file_and_a_dead_one_leaves_its_room(root, bound, impatient):
    def build():
        time.sleep(0.7)
        fl.files.clear_cache()
        yield content("a")

    put("a")
    (entry,) = root.glob("?" * 40)
    os.utime(entry.rename(root / "state" / f"{entry.name}.0123456789ab.partial"), (1e9, 1e9))
    bound(SIZE * 3 // 2)
    assert get("a", build, True, SIZE - 4) == content("a")
    assert leftovers(root) == []


def test_one_thread_builds_while_the_others_wait_even_if_it_is_slow(root, impatient):
    builds = []

    def build():
        builds.append(time.sleep(0.8))
        yield b"abc"

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: get("a", build), range(8))) == {b"abc"}
    assert len(builds) == 1


@posix
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_wait_ends_when_the_builder_stops(root, impatient, fate):
    def build():
        yield b"a"
        os.kill(os.getpid(), getattr(signal, fate))

    child = fork(get, "a", build)
    os.waitpid(child, os.WUNTRACED)
    try:
        assert put("a") == content("a")
    finally:
        if fate == "SIGSTOP":
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    time.sleep(0.1)
    fl.files.clear_cache()
    assert leftovers(root) == []


def test_wait_for_a_builder_that_never_ends_can_be_given_up_and_is_bounded(root, monkeypatch):
    def overtaken():
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(locks, "checkpoint", lambda: 1 / 0)
            get("a", never, True)
        monkeypatch.setattr(locks, "LONGEST_WAIT", 0.05)
        assert put("a", True) == content("a")
        yield content("a")

    assert get("a", overtaken, True) == content("a")
    assert (usage(), leftovers(root)) == ((1, SIZE), [])


@posix
def test_one_process_builds_while_the_others_wait(root, tmp_path):
    def build(key):
        with open(tmp_path / "builds", "a") as log:
            log.write(key)
        yield content(key)

    def work():
        for key in "abcdefghij":
            assert get(key, lambda key=key: build(key), key < "f") == content(key)

    assert [succeeded(pid) for pid in [fork(work) for _ in range(4)]] == [True] * 4
    assert (tmp_path / "builds").read_text() == "abcdefghij"


@posix
def test_racing_processes_get_the_right_content_or_none(root, bound):
    def work(seed):
        rng, found = random.Random(seed), 0
        for _ in range(100):
            key = str(rng.randrange(30))
            if entry := put(key):
                assert entry == content(key)
                found += 1
            if rng.random() < 0.03:
                fl.files.clear_cache()
        assert found > 50

    bound(15 * SIZE)
    assert [succeeded(pid) for pid in [fork(work, n) for n in range(4)]] == [True] * 4
    assert leftovers(root) == []
    assert usage()[1] <= 15 * SIZE + 3 * SIZE  # Each may add one that the others haven't seen.


@posix
def test_child_forked_while_a_thread_is_busy_can_use_the_cache(bound):
    def churn():
        while not done.is_set():
            put(str(random.randrange(20)))

    def work():
        assert put("child") in (content("child"), None)

    bound(5 * SIZE)
    put("imports")
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(churn)
        try:
            assert all(succeeded(fork(work)) for _ in range(15))
        finally:
            done.set()
        busy.result()


@posix
def test_ctrl_c_at_any_moment_leaves_no_partial_file_or_lasting_lock(root, bound, impatient):
    def work():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python drops an interrupt that arrives in a finalizer.
        sys.unraisablehook = lambda _: None
        rng, errors = random.Random(0), []
        for n in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1.5e-3))
                put(str(n))
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as error:
                errors.append(error)  # A notebook keeps the traceback, and so its frames.
            assert not list(root.rglob("*.partial"))
        assert errors
        assert all(put(str(n)) == content(str(n)) for n in range(300))

    put("imports")
    assert succeeded(fork(work))
