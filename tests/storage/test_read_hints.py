"""Scans ask the system to read ahead, and gathers ask it not to."""

import ctypes
import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from handmade import noise, npy, write

import fastload as fl
from fastload._kernels.origin import Inode, Origin, reload_read_hints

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


def run_with_shim(shim, path, statement, **settings):
    """Run `statement` on `path` in a process whose C library misbehaves as `settings` say."""
    script = f"""if True:
        import numpy as np, fastload as fl
        path, rows = {str(path)!r}, {ROWS}
        array = np.load(path)
        {statement}
    """
    done = subprocess.run(
        [sys.executable, "-c", script], env=shim(**settings), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr.split()


@linux
@pytest.mark.parametrize("hinted", ["SEQUENTIAL", "RANDOM"])
def test_data_comes_through_the_descriptor_that_got_the_hint(path, shim, hinted):
    """Reads through a descriptor with that hint are inverted, so a result shows which was read."""
    scanned, gathered = ("~array", "array") if hinted == "SEQUENTIAL" else ("array", "~array")
    statement = (
        f"assert (fl.load(path)[10:] == {scanned}[10:]).all();"
        f"assert (fl.open(path)[rows][::2] == {gathered}[rows][::2]).all()"
    )
    run_with_shim(shim, path, statement, INVERT=getattr(os, f"POSIX_FADV_{hinted}"))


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


BOTH = "assert (fl.load(path) == array).all() and (fl.open(path)[rows] == array[rows]).all()"


@linux
def test_hint_that_fails_does_not_fail_the_load(path, shim):
    refused = run_with_shim(shim, path, BOTH, REFUSE_HINTS=1)
    assert {*map(int, refused)} == {os.POSIX_FADV_SEQUENTIAL, os.POSIX_FADV_RANDOM}


@linux
def test_linux_hints_can_be_switched_off(path, shim, monkeypatch):
    monkeypatch.setenv("FASTLOAD_READ_HINTS", "0")
    assert not run_with_shim(shim, path, BOTH, REFUSE_HINTS=1)


@linux
@pytest.mark.parametrize("slow", [False, True])
def test_rows_are_announced_by_the_time_of_a_read_where_the_system_cannot_tell(path, shim, slow):
    """overlayfs and FUSE refuse a read that may not wait."""
    statement = "ds = fl.open(path); [ds[list(range(0, 2000, 100))] for _ in range(20)]"
    advice = run_with_shim(shim, path, statement, REFUSE_HINTS=1, NO_NOWAIT=1, SLOW=int(slow))
    announced = advice.count(str(os.POSIX_FADV_WILLNEED))
    # A busy machine can make a warm read look slow now and then.
    assert announced == 20 * 20 if slow else announced < 10 * 20


MACOS = """
#include <fcntl.h>
#include <stdio.h>
#define F_RDAHEAD 45
#define fcntl(descriptor, command, argument) (printf("%d %d ", command, argument), RESULT)
#include "c/file.h"
int main(int count, char **words) {
    intptr_t handle;
    return fl_open(words[1], FL_SCAN_HINT, &handle) || fl_open(words[1], FL_GATHER_HINT, &handle) ||
           fl_open(words[1], FL_NO_HINT, &handle);
}
"""


@posix
@pytest.mark.parametrize("fails", [False, True])
def test_macos_turns_read_ahead_on_for_scans_and_off_for_gathers(path, fails):
    kernels = Path(__file__).parents[2] / "fastload" / "_kernels"
    if not (shutil.which("cc") and kernels.exists()):
        pytest.skip("needs the sources and a C compiler")
    program = path.with_name("macos")
    command = ["cc", f"-I{kernels}", f"-DRESULT={-fails}", "-w", "-xc", "-", "-o", program]
    subprocess.run(command, input=MACOS, text=True, check=True)
    assert subprocess.check_output([program, path], text=True) == "45 1 45 0 "


def is_sequential(path, scan):
    """Whether Windows says that the handle which fastload opens is for a scan."""
    file_mode_information, file_sequential_only = 16, 4
    reload_read_hints()
    origin = Origin(Inode(str(path), None, fl.FormatError)).opened(scan)
    status, mode = (ctypes.c_void_p * 2)(), ctypes.c_uint32()
    failed = ctypes.WinDLL("ntdll").NtQueryInformationFile(
        ctypes.c_void_p(origin.descriptor.handle),
        status,
        ctypes.byref(mode),
        4,
        file_mode_information,
    )
    assert not failed
    return bool(mode.value & file_sequential_only)


@windows
def test_windows_handle_is_sequential_for_scans_only(path):
    assert (is_sequential(path, scan=True), is_sequential(path, scan=False)) == (True, False)


@windows
def test_windows_hint_can_be_switched_off(path, monkeypatch):
    monkeypatch.setenv("FASTLOAD_READ_HINTS", "0")
    assert not is_sequential(path, scan=True)
