"""Scans ask the system to read ahead, and gathers ask it not to."""

import ctypes
import errno
import os
import re
import shutil
import subprocess
import sys

import pytest
from handmade import assert_same, noise, npy, write

import fastload as fl
from fastload._io.machine import system

ARRAY = noise((2000, 1000))
ROWS = [1500, 3, 700]
# A quick disk sometimes answers before a read has had to wait, and so looks like the cache.
TRIES = 10
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs posix_fadvise")
needs_strace = pytest.mark.skipif(
    not shutil.which("strace") or sys.platform != "linux", reason="needs strace"
)
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
windows = pytest.mark.skipif(sys.platform != "win32", reason="asks Windows about a handle")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("FASTLOAD_READ_HINTS", raising=False)
    return write(tmp_path / "array.npy", npy(ARRAY))


def scan(path):
    assert_same(fl.load(path), ARRAY)


def gather(path):
    with fl.open(path) as dataset:
        assert_same(dataset[ROWS], ARRAY[ROWS])


@linux
@pytest.mark.parametrize("hinted", ["SEQUENTIAL", "RANDOM"])
def test_data_comes_through_the_descriptor_that_got_the_hint(path, monkeypatch, hinted):
    """The hinted descriptor is pointed at other data, so a result shows which one was read."""
    other = write(path.with_name("other.npy"), npy(~ARRAY))
    fadvise = os.posix_fadvise

    def redirect(descriptor, offset, length, advice):
        fadvise(descriptor, offset, length, advice)
        assert (offset, length) == (0, 0)
        if advice == getattr(os, f"POSIX_FADV_{hinted}"):
            with open(other, "rb") as file:
                os.dup2(file.fileno(), descriptor)

    monkeypatch.setattr(os, "posix_fadvise", redirect)
    assert_same(fl.load(path), ~ARRAY if hinted == "SEQUENTIAL" else ARRAY)
    with fl.open(path) as dataset:
        assert_same(dataset[ROWS], ~ARRAY[ROWS] if hinted == "RANDOM" else ARRAY[ROWS])


def traced(log, script, hints, *options):
    if subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("tracing isn't allowed here")
    command = ["strace", "-o", log, "-s0", *options, sys.executable, "-c", script]
    subprocess.run(command, env=os.environ | {"FASTLOAD_READ_HINTS": hints}, check=True)
    return log.read_text()


@needs_strace
@pytest.mark.parametrize(
    ("call", "hints", "advice"),
    [
        ("load(path, threads=1)", "", "SEQUENTIAL"),
        (f"open(path, threads=1)[{ROWS}]", "", "RANDOM"),
        ("load(path, threads=1)", "0", None),
    ],
)
def test_linux_sees_the_hint_before_the_reads(path, call, hints, advice):
    script = f"import fastload; path = {str(path)!r}; fastload.{call}"
    calls = ["-P", path, "-e", "trace=fadvise64,pread64,close"]
    log = traced(path.with_name("trace"), script, hints, *calls)

    in_force, reads = {}, []
    for line in log.splitlines():
        if hint := re.match(r"fadvise64\((\d+), 0, 0, POSIX_FADV_(\w+)\) += 0", line):
            in_force[hint[1]] = hint[2]
        elif closed := re.match(r"close\((\d+)\)", line):
            in_force.pop(closed[1], None)
        elif read := re.match(r"pread64\((\d+), .*, (\d+)\) += (\d+)", line):
            reads.append((int(read[2]) + int(read[3]), in_force.get(read[1])))
    # Detection reads the start of the file, always as a scan.
    assert {hint for end, hint in reads if end > ARRAY.nbytes // 2} == {advice}


@needs_strace
@pytest.mark.parametrize("files", [1, 70])
@pytest.mark.parametrize(("cold", "hints"), [(True, ""), (False, ""), (True, "0")])
def test_gather_announces_its_rows_only_if_they_are_on_disk(tmp_path, files, cold, hints):
    size = 70 * 40_000 // files
    paths = [write(tmp_path / f"{k}.bin", bytes(size)) for k in range(files)]
    script = f"""if True:
        import os, fastload as fl
        ds = fl.open({str(tmp_path / "*.bin")!r}, format=fl.Layout([("x", "u1", 1000)]), threads=1)
        for _ in range({TRIES}):
            for path in {[*map(str, paths)]} * {cold}:
                with open(path, "rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            ds[list(range(20, 2800, 40))]
    """
    if cold and not any(can_be_cold(paths[0]) for _ in range(TRIES)):
        pytest.skip("this file system keeps files in memory, or can't tell")
    log = traced(tmp_path / "trace", script, hints, "-e", "trace=fadvise64")
    announced = re.findall(r"fadvise64\(\d+, (\d+), (\d+), POSIX_FADV_WILLNEED", log)
    expected = [(str(row * 1000 % size), "1000") for row in range(20, 2800, 40)]
    assert bool(announced) == (cold and not hints)
    assert announced == expected * (len(announced) // len(expected))


def can_be_cold(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        try:
            os.preadv(file.fileno(), [bytearray(1)], 20_000, os.RWF_NOWAIT)
        except OSError as error:
            return error.errno == errno.EAGAIN
    return False


@linux
def test_hint_that_fails_does_not_fail_the_load(path, monkeypatch):
    refused = set()

    def refuse(descriptor, offset, length, advice):
        refused.add(advice)
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(os, "posix_fadvise", refuse)
    scan(path)
    gather(path)
    assert refused == {os.POSIX_FADV_SEQUENTIAL, os.POSIX_FADV_RANDOM}


@posix
@pytest.mark.parametrize("fails", [False, True])
def test_macos_turns_read_ahead_on_for_scans_and_off_for_gathers(path, monkeypatch, fails):
    calls = []

    def fcntl(descriptor, command, argument):
        calls.append((os.fstat(descriptor).st_ino, command, argument))
        if fails:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.delattr(os, "posix_fadvise", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(system.fcntl, "fcntl", fcntl)
    scan(path)
    assert set(calls) == {(path.stat().st_ino, 45, 1)}
    gather(path)
    assert calls[-1] == (path.stat().st_ino, 45, 0)


@pytest.fixture
def sequential_flags(monkeypatch):
    """For each handle that fastload opens, whether Windows says that it is for a scan."""
    file_mode_information, file_sequential_only = 16, 4
    flags, open_for_reading = [], system.open_for_reading

    def observe(*arguments):
        handle = open_for_reading(*arguments)
        status, mode = (ctypes.c_void_p * 2)(), ctypes.c_uint32()
        failed = ctypes.WinDLL("ntdll").NtQueryInformationFile(
            ctypes.c_void_p(handle), status, ctypes.byref(mode), 4, file_mode_information
        )
        assert not failed
        flags.append(bool(mode.value & file_sequential_only))
        return handle

    monkeypatch.setattr(system, "open_for_reading", observe)
    return flags


@windows
def test_windows_handle_is_sequential_for_scans_only(path, sequential_flags):
    scan(path)
    assert set(sequential_flags) == {True}
    gather(path)
    assert sequential_flags[-1] is False


@windows
def test_windows_hint_can_be_switched_off(path, sequential_flags, monkeypatch):
    monkeypatch.setenv("FASTLOAD_READ_HINTS", "0")
    scan(path)
    assert set(sequential_flags) == {False}


@linux
def test_linux_hints_can_be_switched_off(path, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: calls.append(arguments))
    monkeypatch.setenv("FASTLOAD_READ_HINTS", "0")
    scan(path)
    gather(path)
    assert not calls
