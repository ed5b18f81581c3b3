"""What the benchmarks ask of the operating system: its description, page cache and memory."""

import os
import platform
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

MIB = 2**20
LINUX = platform.system() == "Linux"
PACKAGES = "fastload numpy torch tensorflow tensorflow-cpu protobuf tfrecord idx2numpy isal"


def describe() -> str:
    cpu, cores, memory = platform.processor(), os.cpu_count(), ""
    if LINUX:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cpu, cores = model[1] if model else platform.machine(), len(os.sched_getaffinity(0))
        memory = f", {_proc_mib('meminfo', 'MemTotal') / 1024:.0f} GiB"
    return f"{cpu}, {cores} cores{memory}, {platform.system()} {platform.release()}"


def versions() -> dict[str, str]:
    """Read from metadata, because importing TensorFlow takes seconds."""
    found = {
        name: package.version
        for name in PACKAGES.split()
        for package in metadata.distributions(name=name)
    }
    return {"Python": platform.python_version(), **found}


def evict(path: Path) -> None:
    """Drops a file from the page cache. A virtual machine's host may still hold it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())  # Dirty pages would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_through(path: Path) -> None:
    """Reads a file and keeps nothing: the disk's rate when cold, and a way to warm it."""
    buffer = bytearray(MIB)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def resident_mib() -> float:
    return _proc_mib("self/status", "VmRSS")


def peak_resident_mib() -> float:
    return _proc_mib("self/status", "VmHWM")


def _proc_mib(file: str, key: str) -> float:
    return int(Path("/proc", file).read_text().split(f"{key}:")[1].split()[0]) / 1024


def in_new_process(function: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
