"""Scattered rows come from a mapping, and a file that shrinks is never a signal."""

import gzip
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from checkpoints import packed, values
from handmade import npy, write
from tfrecords import example, ints, tfrecord

import fastload as fl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
COUNT = 20_000
CONTENTS = {
    "npy": lambda: npy(np.arange(COUNT * 100).reshape(COUNT, 100)),
    "gzip": lambda: gzip.compress(CONTENTS["npy"](), 1),
    "tfrecord": lambda: tfrecord([example(id=ints(*[7] * 800))]) * COUNT,
}


def read_calls():
    return int(Path("/proc/self/io").read_text().split("syscr:")[1].split()[0])


def run(folder, code):
    prelude = (
        "import faulthandler, mmap, os, signal, threading, time, numpy as np, fastload as fl\n"
    )
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("kind", CONTENTS)
@pytest.mark.parametrize(("mmap", "mapped"), [(None, True), (True, True), (False, False)])
def test_cached_rows_cost_no_read_each_unless_mapping_is_off(tmp_path, kind, mmap, mapped):
    rows = np.arange(0, COUNT, 40)[::-1].copy()
    with fl.open(write(tmp_path / "data", CONTENTS[kind]()), mmap=mmap) as ds:
        ds[rows]
        before = read_calls()
        batch = ds[rows]
        assert (read_calls() - before < 20) == mapped
    assert kind == "tfrecord" or (batch[:, 0] == rows * 100).all()


def marked_rows(path, size, count=600):
    """Write a sparse file in which some rows hold their own numbers, and return those."""
    rows = np.arange(0, size // 8, size // 8 // count)
    with path.open("wb") as file:
        file.truncate(size)
        for row in rows.tolist():
            file.seek(8 * row)
            file.write(row.to_bytes(8, "little"))
    return np.random.default_rng(0).permutation(rows)


def test_file_of_gigabytes_is_mapped_by_default(tmp_path):
    rows = marked_rows(tmp_path / "sparse", 3 << 29)
    with fl.open(tmp_path / "sparse", format=fl.Layout("<u8")) as ds:
        ds[rows]
        before = read_calls()
        assert (ds[rows] == rows).all()
        assert read_calls() - before < 20


@pytest.mark.memory
@pytest.mark.parametrize(("size", "mapped"), [(400, True), (1500, True), (3000, False)])
def test_mapping_leaves_most_of_a_limited_address_space_free(tmp_path, size, mapped):
    np.save(tmp_path / "rows.npy", marked_rows(tmp_path / "sparse.bin", size << 20))
    done = run(
        tmp_path,
        """
        import resource
        used = int(open("/proc/self/statm").read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + (2000 << 20),) * 2)
        ds, rows = fl.open("sparse.bin", format=fl.Layout("<u8"), threads=1), np.load("rows.npy")
        assert (ds[rows] == rows).all() and (ds[rows] == rows).all()
        np.empty(1400 << 20, "u1")
        print("sparse.bin" in open("/proc/self/maps").read())
    """,
    )
    assert done.stdout == f"{mapped}\n", done.stderr


@pytest.mark.parametrize("limits", [(256 << 20, 100), (1 << 40, 1)], ids=["bytes", "files"])
def test_idle_mapping_makes_way_for_a_busy_one(tmp_path, limits):
    done = run(
        tmp_path,
        f"""
        from fastload._kernels.mapping import limit_mappings

        def gather(name):
            with open(name, "wb") as file:
                file.truncate(250 << 20)
            ds = fl.open(name, format=fl.Layout("u1"))
            return ds, ds[np.arange(100)]

        def mapped():
            return [name in open("/proc/self/maps").read() for name in ("first.bin", "second.bin")]

        fl.open(np.arange(3))
        limit_mappings(lambda: {limits})
        (first, _), (second, _) = gather("first.bin"), gather("second.bin")
        assert mapped() == [True, False]
        time.sleep(3.1)
        second[np.arange(100)]
        assert mapped() == [False, True]
        assert not first[np.arange(100)].any()
    """,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("suffix", ["npy", "tfrecord", "tar", "tfrecord.gz"])
def test_sixty_shards_are_read_with_64_descriptors(tmp_path, suffix):
    for k in range(60):
        ids = np.arange(20 * k, 20 * k + 20)
        fl.save(tmp_path / f"{k}.{suffix}", ids if suffix == "npy" else {"cls": ids})
    done = run(
        tmp_path,
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        logs = [open(os.devnull) for _ in range(8)]
        fields = {None if suffix == "npy" else "cls"!r}
        assert len(fl.load("*.{suffix}", fields=fields, threads=16)) == 1200
        for shuffle in (False, True, "blocks"):
            with fl.open("*.{suffix}", fields=fields, threads=16) as ds:
                ids = np.concatenate(list(ds.batches(100, shuffle=shuffle)))
                assert sorted(ids.ravel()) == list(range(1200))
    """,
    )
    assert done.returncode == 0, done.stderr


SHRINKING = """
    faulthandler.enable()
    {refusal}
    whole = np.arange(1, 1 + (1 << 17), dtype="<u8").reshape(-1, 16)
    rng, outcomes = np.random.default_rng(0), [0, 0]

    def shrink(delay, size):
        time.sleep(delay)
        os.truncate("rows.bin", size)

    for _ in range(300):
        whole.tofile("rows.bin")
        ds = fl.open("rows.bin", format=fl.Layout(("<u8", 16)), convert={convert}, mmap={mmap})
        rows = rng.integers(len(whole), size=8000)
        start = time.perf_counter()
        assert (ds[rows][:, ::15] == whole[rows, ::15]).all()
        # The cut comes within a few gathers, however slow a sanitizer or a busy machine makes them.
        delay = 3 * rng.random() * (time.perf_counter() - start)
        thread = threading.Thread(target=shrink, args=(delay, rng.integers(1 << 20)))
        thread.start()
        try:
            while True:
                assert (ds[rows][:, ::15] == whole[rows, ::15]).all()
                outcomes[0] += 1
        except fl.FormatError as error:
            assert error.path == "rows.bin"
            outcomes[1] += 1
        thread.join()
    print(*outcomes)
"""
BLOCK = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])"


@pytest.mark.parametrize(
    ("mmap", "convert", "refusal"), [(None, None, ""), (True, "'f8'", ""), (None, None, BLOCK)]
)
def test_file_that_shrinks_during_gathers_only_ever_raises(tmp_path, mmap, convert, refusal):
    done = run(tmp_path, SHRINKING.format(mmap=mmap, convert=convert, refusal=refusal))
    assert done.returncode == 0, done.stderr
    right, raised = map(int, done.stdout.split())
    assert raised == 300 and (right > 0 or refusal)


REFUSE_SIGACTION = """
    import ctypes, struct
    # A seccomp filter, as a container has: rt_sigaction(SIGBUS) fails with EPERM.
    rules = [(0x20, 0, 0, 0), (0x15, 0, 3, 13), (0x20, 0, 0, 16), (0x15, 0, 1, signal.SIGBUS),
             (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    fits = os.uname().machine == "x86_64" and not prctl(38, *map(word, (1, 0, 0, 0)))
    if not fits or prctl(22, word(2), program):
        raise SystemExit(77)
"""


@pytest.mark.parametrize("refusal", [REFUSE_SIGACTION, f"    {BLOCK}"], ids=["seccomp", "blocked"])
def test_rows_are_read_by_position_where_the_guard_is_refused(tmp_path, refusal):
    write(tmp_path / "a.npy", CONTENTS["npy"]())
    done = run(
        tmp_path,
        refusal
        + """
    def calls():
        return int(open("/proc/self/io").read().split("syscr:")[1].split()[0])

    ds, rows, before = fl.open("a.npy"), np.arange(0, 20_000, 40)[::-1].copy(), calls()
    assert (ds[rows][:, 0] == rows * 100).all()
    assert calls() - before >= len(rows)
    """,
    )
    if done.returncode == 77:
        pytest.skip("no seccomp filter can be set here")
    assert done.returncode == 0, done.stderr


def test_programs_own_handler_is_back_after_a_gather(tmp_path):
    write(tmp_path / "a.npy", CONTENTS["npy"]())
    done = run(
        tmp_path,
        """
        signal.signal(signal.SIGBUS, lambda *_: print("mine"))
        fl.open("a.npy")[np.arange(100)]
        signal.raise_signal(signal.SIGBUS)
    """,
    )
    assert (done.returncode, done.stdout) == (0, "mine\n"), done.stderr


def test_bus_error_of_other_code_still_ends_the_process(tmp_path):
    write(tmp_path / "a.npy", CONTENTS["npy"]())
    done = run(
        tmp_path,
        """
        faulthandler.enable()
        ds, rows = fl.open("a.npy"), np.random.default_rng(0).integers(20_000, size=20_000)
        threading.Thread(target=lambda: [ds[rows][0, 0] for _ in iter(int, 1)], daemon=True).start()
        np.ones(9999).tofile("other")
        other = np.memmap("other")
        os.truncate("other", 0)
        time.sleep(0.2)
        other.sum()
    """,
    )
    # A sanitizer turns the signal into an exit status.
    assert done.returncode in (-signal.SIGBUS, 1) and "Bus error" in done.stderr


def test_handler_that_is_set_during_a_gather_reports_a_later_bus_error_once(tmp_path):
    write(tmp_path / "a.npy", CONTENTS["npy"]())
    done = run(
        tmp_path,
        """
        import ctypes

        def handler():
            action = (ctypes.c_size_t * 32)()
            ctypes.CDLL(None).sigaction(signal.SIGBUS, None, action)
            return action[0]

        ds, rows = fl.open("a.npy", threads=1), np.arange(60_000) * 7919 % 20_000
        usual, guarded = handler(), False
        while not guarded:
            faulthandler.disable()
            (reader := threading.Thread(target=lambda: ds[rows])).start()
            while reader.is_alive() and not guarded:
                guarded = handler() != usual
            faulthandler.enable()
            reader.join()
        ds[rows[:100]]
        np.ones(9999).tofile("other")
        other = np.memmap("other")
        os.truncate("other", 0)
        other.sum()
    """,
    )
    assert done.returncode in (-signal.SIGBUS, 1)
    assert done.stderr.count("Fatal Python error") == 1


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cached_checkpoint_fills_out_without_a_copy_and_is_unmapped_again(tmp_path, dtype):
    stored = {"a": values(3_000_001), "b": values(7), "c": values(1500, 1001)}
    (path := tmp_path / "model.safetensors").write_bytes(packed(stored))
    out, before = {name: np.zeros(a.shape, dtype) for name, a in stored.items()}, bytes_read()
    fl.load(path, convert=dtype, out=out)
    assert bytes_read() - before < path.stat().st_size / 2
    assert all(np.array_equal(out[name], array.astype(dtype)) for name, array in stored.items())
    assert str(path) not in Path("/proc/self/maps").read_text()


CHANGING = """
    {refusal}
    whole, out = np.arange(5 << 20, dtype="f4"), np.empty(5 << 20)
    rng = np.random.default_rng(0)

    def load():
        out[::1000] = -1
        fl.load("a.safetensors", fields="w", convert="f8", out=out)
        assert (out[::1000] == whole[::1000]).all()

    for _ in range(8):
        fl.save("a.safetensors", dict(w=whole))
        start = time.perf_counter()
        load()
        delay, size = rng.random() * (time.perf_counter() - start), rng.integers(1 << 20)
        timer = threading.Timer(delay, os.truncate, ["a.safetensors", size])
        timer.start()
        try:
            while True:
                load()
        except fl.FormatError as error:
            print(error.path)
        timer.join()
"""


@pytest.mark.parametrize("refusal", ["", BLOCK], ids=["guarded", "blocked"])
def test_checkpoint_that_shrinks_while_it_is_cast_only_ever_raises(tmp_path, refusal):
    done = run(tmp_path, CHANGING.format(refusal=refusal))
    assert (done.returncode, done.stdout.split()) == (0, ["a.safetensors"] * 8), done.stderr
