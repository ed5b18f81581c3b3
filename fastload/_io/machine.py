"""The operating system's calls, and how many processors and how much memory this process has."""

import os
import sys
from functools import cache
from math import ceil

if sys.platform == "win32":
    from fastload._io import windows as system
else:
    from fastload._io import posix as system

__all__ = ["default_threads", "memory_limit", "system"]

# Memory bandwidth runs out well before this, and each thread holds buffers and descriptors.
MOST_THREADS = 16
CGROUPS, OWN_CGROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"


def default_threads() -> int:
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and getattr(torch_data, "get_worker_info", lambda: None)():
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = min(cpus or 1, _cpu_quota()) // max(1, int(ranks) if ranks.isdecimal() else 1)
    return max(1, min(share, MOST_THREADS))


@cache
def memory_limit() -> int:
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([system.physical_memory(), *(limit[0] for limit in limits)])


@cache
def _cpu_quota() -> int:
    pairs = _limits("", "cpu.max") + _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((ceil(pair[0] / pair[1]) for pair in pairs if len(pair) == 2), default=sys.maxsize)


def _limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that sets them.

    Only the older hierarchy has a `controller`.
    """
    group = ""
    for line in _words(OWN_CGROUPS):
        if line.count(":") >= 2 and controller in line.split(":")[1].split(","):
            group = line.split(":", 2)[2].strip("/")
    steps = group.split("/") if group else []
    folders = [os.path.join(CGROUPS, controller, *steps[:n]) for n in range(len(steps) + 1)]
    values = [
        [word for name in names for word in _words(os.path.join(folder, name))]
        for folder in folders
    ]
    return [[*map(int, words)] for words in values if words and words[0].isdecimal()]


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().split()
    except OSError:
        return []
