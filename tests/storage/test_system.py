"""Read-only files, leases and pinned processors."""

import os
import subprocess
import sys

import pytest

import fastload as fl
from fastload._core import machine

# It holds a lease as a file server does, and gives that up when the system asks.
LESSEE = """
import fcntl, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
file = os.open(sys.argv[1], os.O_RDWR)
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held", flush=True)
sys.exit(signal.sigtimedwait([signal.SIGIO], 30) is None)
"""


def test_read_only_file_is_not_replaced(tmp_path):
    fl.save(path := tmp_path / "a.npy", [1])
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        fl.save(path, [2])
    assert fl.load(path).tolist() == [1]
    assert list(tmp_path.iterdir()) == [path]


def test_file_that_a_dataset_has_open_can_be_replaced(tmp_path):
    fl.save(path := tmp_path / "a.npy", [1, 2, 3])
    with fl.open(path) as ds:
        assert ds[[2, 0]].tolist() == [3, 1]
        fl.save(path, [4])
    assert fl.load(path).tolist() == [4]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_leased_file_loads(tmp_path):
    fl.save(path := tmp_path / "a.npy", [1, 2])
    with subprocess.Popen([sys.executable, "-c", LESSEE, path], stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this file system has no leases")
        assert fl.load(path).tolist() == [1, 2]
    assert holder.returncode == 0


@pytest.mark.parametrize(
    ("own", "launcher", "quota", "threads"),
    [(8, 32, 99, 8), (32, 32, 99, 8), (16, 32, 99, 8), (2, 32, 99, 2), (8, 32, 12, 3)],
)
def test_pinned_rank_keeps_its_processors(monkeypatch, own, launcher, quota, threads):
    def affinity(process):
        return set(range(launcher if process else own))

    monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
    monkeypatch.setattr(os, "getppid", lambda: 1)
    monkeypatch.setattr(machine, "_cpu_quota", lambda: quota)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine.default_threads() == threads
