"""Epochs over remote files: what each kind costs, and how it fares when things go wrong."""

import errno
import io
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastload as fl
from fastload._cli import main
from fastload._storage.remote import waiting
from fastload._tables import framed as variable

pytest.importorskip("botocore")
pytestmark = pytest.mark.slow
ROWS = np.random.default_rng(0).integers(0, 256, (120, 100_000), "u1")
SIZE = ROWS.nbytes
NPY, RECORDS = "s3://b/*.npy", "s3://b/*.tfrecord"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or signals")


@pytest.fixture(autouse=True)
def shards(server):
    for k, part in enumerate(np.split(ROWS, 2)):
        np.save(server.folder / f"b/{k}.npy", part)
        columns = {"id": np.arange(60) + 60 * k, "x": [*map(bytes, part)]}
        fl.save(server.folder / f"b/{k}.tfrecord", columns)


def epoch(ds, shuffle=True, **options):
    """Run an epoch, checking each batch against the same epoch of the files on disk."""
    assert_same(ds.batches(10, shuffle=shuffle, **options), shuffle, **options)


def assert_same(batches, shuffle=True, skip=0, **options):
    expected = list(fl.open(ROWS).batches(10, shuffle=shuffle, **options))[skip:]
    for batch, rows in zip(batches, expected, strict=True):
        found = batch["x"].values.reshape(-1, 100_000) if isinstance(batch, dict) else batch
        assert np.array_equal(found, rows)


def cached():
    return fl.files.cache_info()["bytes"]


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_sequential_epoch_fetches_each_byte_once_and_needs_no_disk(server, cache, shuffle):
    epoch(fl.open(NPY), shuffle)
    assert server.bytes_sent < 1.05 * SIZE
    assert len(server.requests) < (140 if shuffle else 15)
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_ranks_of_a_sequential_epoch_each_fetch_their_own_share(server, shuffle):
    for rank in range(2):
        epoch(fl.open(NPY), shuffle, rank=rank, world_size=2, drop_last=True)
    assert server.bytes_sent < 1.05 * SIZE


@pytest.mark.parametrize("source", [NPY, RECORDS])
def test_global_shuffle_fetches_each_byte_once_for_all_ranks_and_epochs(server, source):
    for rank in range(2):
        epoch(fl.open(source), rank=rank, world_size=2, drop_last=True)
    epoch(fl.open(source), seed=1)
    epoch(fl.open(source), False)
    # Inferring a schema starts with a look at the first records, before the scan.
    assert server.bytes_sent < 1.02 * SIZE + (source == RECORDS) * (2 << 20)
    assert len(server.requests) < 30


def test_read_takes_cached_segments_up_to_the_first_gap_and_then_makes_one_request(server):
    np.save(server.folder / "b/all", ROWS)
    url, segment = "s3://b/all.npy", 2 << 20
    # These rows lie in the segments 0, 2 and 4.
    assert len([*fl.open(url).select([1, 50, 90]).batches(3, shuffle=True)]) == 1
    ds = fl.open(url)
    server.requests.clear()
    epoch(ds, False)
    assert [each.headers["range"] for each in server.requests] == [f"bytes={segment}-{SIZE + 127}"]


def test_server_that_ignores_ranges_is_asked_once_for_the_scan_and_the_epochs(server):
    server.always, format = "ignore ranges", fl.Example({"x": fl.Feature(bytes)})
    epoch(fl.open(RECORDS, format=format))
    epoch(fl.open(RECORDS, format=format))
    assert (
        sum(".tfrecord" in each.target and "range" not in each.headers for each in server.requests)
        == 2
    )


def test_object_without_a_version_is_never_kept(server, cache):
    def unversioned(request):
        data = (server.folder / request.target[1:]).read_bytes()
        start, last = map(int, request.headers["range"][6:].split("-"))
        body = data[start : last + 1]
        return 206, {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}, body

    np.save(server.folder / "b/few", ROWS[:9])
    server.always = unversioned
    [batch] = fl.open("s3://b/few.npy").batches(9, shuffle=True)
    assert sorted(batch.tolist()) == sorted(ROWS[:9].tolist())
    assert cached() == 0


def test_scan_shows_a_bar_only_on_a_terminal_and_only_once(monkeypatch):
    def shown(terminal, **options):
        screen = io.StringIO()
        screen.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stderr", screen)
        assert len(fl.open(RECORDS, **options)) == 120
        return screen.getvalue()

    assert shown(False, on_error="skip") == ""
    bar = shown(True)
    assert "% indexing 12 MB" in bar
    assert bar.split("\r")[-2].isspace()
    assert shown(True) == ""


@pytest.mark.parametrize(("source", "shuffle"), [(NPY, False), (NPY, "blocks"), (RECORDS, True)])
def test_epoch_ends_right_through_faults(server, source, shuffle, monkeypatch):
    monkeypatch.setattr(waiting, "TIMEOUT", 0.5)
    monkeypatch.setenv("FASTLOAD_CACHE_BYTES", "6000000" if source == RECORDS else "")
    server.faults += [None, None, 503]
    ds = fl.open(source)
    server.faults += ["reset", "stall", "expired token", "short", None, 503, "hang up"]
    epoch(ds, shuffle)
    assert server.faults == []


@pytest.mark.parametrize("limit", [0, 1_000_000, 5_000_000])
def test_cache_smaller_than_a_shard_keeps_what_fits(server, cache, limit, monkeypatch):
    monkeypatch.setenv("FASTLOAD_CACHE_BYTES", str(limit))
    (mine := cache / "notes.txt").write_text("mine")
    ds = fl.open(RECORDS)
    assert len(ds) == 120
    server.bytes_sent = 0
    epoch(ds)
    # Nothing is fetched to be evicted, and then fetched again.
    assert server.bytes_sent < 1.02 * SIZE
    assert limit * 0.4 * (limit > 2 << 20) <= cached() <= limit
    assert mine.read_text() == "mine"
    server.bytes_sent = 0
    assert len(fl.open(RECORDS)) == 120
    assert server.bytes_sent < SIZE / 4 or not limit


def test_replaced_object_is_an_error_in_a_run_and_read_anew_in_the_next(server):
    reading = fl.open(NPY, cache_dir=server.folder / "other")
    epoch(fl.open(NPY))
    changed = ROWS[:60].copy()
    changed[30:] += 1
    np.save(server.folder / "b/0.npy", changed)
    with pytest.raises(fl.FormatError, match=r"s3://b/0\.npy: .*replaced"):
        epoch(reading)
    assert np.array_equal(fl.open(NPY)[:60], changed)


RANK = """
import signal, sys, fastload
# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
batches = fastload.open(sys.argv[1]).batches(10, shuffle=True)
print(sum(len(batch["id"] if type(batch) is dict else batch) for batch in batches))
"""


def start(url):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", RANK, url], **pipes)


def stalled(server, name):
    """A process that is half-way through a download."""
    reached = threading.Event()

    def stall(request):
        if not request.headers["range"].endswith("-8191"):
            reached.set()
            return "stall"

    server.always = stall
    process = start(f"{server.url}/b/{name}")
    assert reached.wait(60)
    return process


def test_download_killed_halfway_leaves_nothing_behind(server, cache):
    with stalled(server, "{0,1}.npy") as process:
        process.kill()
    assert list(cache.rglob("*.partial"))
    for file in (cache / "state").iterdir():
        os.utime(file, (0, 0))  # as if it was killed long ago
    server.always = None
    epoch(fl.open(server.url + "/b/{0,1}.npy"))
    assert list(cache.rglob("*.partial")) == []


@posix
@pytest.mark.parametrize("name", ["{0,1}.npy", "{0,1}.tfrecord"])
def test_ctrl_c_ends_a_stalled_download_cleanly(server, cache, name):
    with stalled(server, name) as process:
        process.send_signal(signal.SIGINT)
        # The server's silence would be borne for longer than this.
        errors = process.communicate(timeout=15)[1]
    assert errors.endswith("KeyboardInterrupt\n")
    assert list(cache.rglob("*.partial")) == []


def test_thread_that_comes_as_another_finishes_the_scan_finds_a_whole_index(server, monkeypatch):
    ds = fl.open(RECORDS, format=fl.Example({"id": fl.Feature("i8")}))
    locator, found = variable.Locator, []

    def overtaken(*args, **options):
        monkeypatch.setattr(variable, "Locator", locator)
        with ThreadPoolExecutor(1) as other:
            found.append(other.submit(lambda: ds[[70]]["id"].tolist()).result(30))
        return locator(*args, **options)

    monkeypatch.setattr(variable, "Locator", overtaken)
    assert (len(ds), found) == (120, [[70]])


def test_threads_that_start_together_share_one_scan(server):
    ds = fl.open(RECORDS, format=fl.Example({"id": fl.Feature("i8")}))
    with ThreadPoolExecutor(8) as pool:
        assert [*pool.map(lambda row: ds[row]["id"], range(0, 120, 15))] == [*range(0, 120, 15)]
    assert server.bytes_sent < 1.02 * SIZE


def test_ranks_that_start_together_share_one_scan(server):
    ranks = [start(server.url + "/b/{0,1}.tfrecord") for _ in range(2)]
    assert [rank.communicate()[0] for rank in ranks] == ["120\n"] * 2
    assert server.bytes_sent < 1.02 * SIZE + 2 * (2 << 20)


@pytest.mark.parametrize("source", [NPY, RECORDS])
def test_full_disk_only_costs_requests(source, cache, monkeypatch):
    def sync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    epoch(fl.open(source))
    assert cached() < 2000  # the indexes
    assert list(cache.rglob("*.partial")) == []


@posix
def test_removing_the_cache_by_hand_only_costs_requests(cache):
    epoch(ds := fl.open(NPY))
    shutil.rmtree(cache)
    epoch(ds)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_parent_and_child_both_finish_an_epoch_that_forks(server, shuffle):
    batches = iter(fl.open(NPY).batches(10, shuffle=shuffle))
    server.latency = 0.01
    next(batches)
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            assert_same(batches, shuffle, skip=1)
            status = 0
        finally:
            os._exit(status)
    assert_same(batches, shuffle, skip=1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("source", [NPY, RECORDS])
def test_pickle_is_small_and_public_and_tied_to_the_version(server, source):
    server.always = lambda request: None if "x-pass" in request.headers else 403
    pickled = pickle.dumps(fl.open(source, storage_options={"headers": {"X-Pass": "yes"}}))
    assert len(pickled) < 1000
    assert b"fastload._" not in pickled
    epoch(pickle.loads(pickled), False)
    for file in (server.folder / "b").glob("1.*"):
        os.utime(file, (1, 1))
    with pytest.raises(fl.FormatError, match="replaced"):
        pickle.loads(pickled)


def test_resumed_epoch_fetches_only_what_is_left(server):
    before, after = (fl.open(NPY).batches(10) for _ in range(2))
    state = before.state_dict() | {"position": 90}
    after.load_state_dict(state)
    assert_same(after, False, skip=9)
    assert server.bytes_sent < 0.3 * SIZE


@pytest.mark.filterwarnings("ignore:.*hardly mixes")
def test_windows_of_remote_tokens_are_those_from_disk(server):
    ROWS[:30].tofile(server.folder / "b/tokens.bin")
    far, near = (
        fl.open(source, format=fl.Layout("<u2"), convert="int64").windows(129, step=1)
        for source in ("s3://b/tokens.bin", server.folder / "b/tokens.bin")
    )
    for shuffle in False, True, "blocks":
        found, expected = (
            list(itertools.islice(each.batches(8, shuffle=shuffle), 5)) for each in (far, near)
        )
        np.testing.assert_equal(found, expected)


def test_cache_command_shows_and_clears_even_while_a_job_runs(cache, capsys):
    with fl.open(NPY) as ds:
        epoch(ds)
        assert main(["cache", "--clear"]) == 0
        assert "removed  6 entries" in capsys.readouterr().out
        epoch(ds)
    assert main(["cache"]) == 0
    assert capsys.readouterr().out.startswith(f"{cache}\n  holds  6 entries, 12,000,280 bytes\n")
    assert main(["cache", "--clear"]) == 0
    assert "removed  6 entries" in capsys.readouterr().out
    assert cached() == 0


@pytest.mark.parametrize("size", [7, 20, 150])
def test_epoch_in_order_asks_once_for_each_file_that_fits_a_window(server, size, monkeypatch):
    monkeypatch.setattr("fastload._batching.readahead.REMOTE_SIZE", 9_000_000)
    ds = fl.open(NPY)
    server.requests.clear()
    assert np.array_equal(np.concatenate([*ds.batches(size)]), ROWS)
    assert sorted(each.target for each in server.requests) == ["/b/0.npy", "/b/1.npy"]


@pytest.mark.filterwarnings("ignore:.*rows are paired in order")
@pytest.mark.parametrize("seed", range(12))
def test_batches_that_span_windows_are_those_from_memory(server, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(
        "fastload._batching.readahead.REMOTE_SIZE", int(rng.integers(1, 60)) * 10_000
    )
    columns = {"x": ROWS[:, :9000], "y": ROWS[:, -1000:]}
    # The columns' files end at different rows, and some are empty.
    for cuts, (name, column) in enumerate(columns.items(), 5):
        for k, part in enumerate(np.split(column, np.sort(rng.integers(0, 121, cuts)))):
            np.save(server.folder / f"b/{name}{k}.npy", part)
    far, near = fl.open({name: f"s3://b/{name}*.npy" for name in columns}), fl.open(columns)
    size, world_size = int(rng.integers(1, 30)), 1 + seed % 3
    ending = [{"drop_last": True}, {"drop_last": False}, {"pad_last": True}][seed // 4]
    state = near.batches(1).state_dict() | {"position": int(rng.integers(30)) * (seed % 2)}
    for rank in range(world_size):
        both = [ds.batches(size, rank=rank, world_size=world_size, **ending) for ds in (far, near)]
        for batches in both:
            batches.load_state_dict(state)
        before = server.bytes_sent
        for found, expected in zip(*both, strict=True):
            assert all(np.array_equal(found[name], expected[name]) for name in expected)
        borrowed = size * world_size if "pad_last" in ending else 0
        assert server.bytes_sent - before <= (120 + borrowed) * 10_000
