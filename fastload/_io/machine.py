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
    limits = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([system.physical_memory(), *(limit[0] for limit in limits)])


@cache
def _cpu_quota() -> int:
    quotas, periods = (_cgroup_numbers(f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period"))
    pairs = _cgroup_numbers("cpu.max") + [quota + periods[0] for quota in quotas if periods]
    return min((ceil(quota / period) for quota, period in pairs), default=sys.maxsize)


def _cgroup_numbers(setting: str) -> list[list[int]]:
    """A limit's values in this process's cgroup and those above it, where it is set.

    A setting of the older hierarchy starts with its controller.
    """
    controller, _, name = setting.rpartition("/")
    group = ""
    for line in _words(OWN_CGROUPS):
        if line.count(":") >= 2 and controller in line.split(":")[1].split(","):
            group = line.split(":", 2)[2].strip("/")
    steps = group.split("/") if group else []
    folders = [os.path.join(CGROUPS, controller, *steps[:n]) for n in range(len(steps) + 1)]
    values = [_words(os.path.join(folder, name)) for folder in folders]
    return [[*map(int, words)] for words in values if words and words[0].isdecimal()]


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().split()
    except OSError:
        return []
