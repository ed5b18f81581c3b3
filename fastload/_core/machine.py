"""How many processors and how much memory this process has, and where its cache is."""

import os
import sys
from functools import cache
from math import ceil

from fastload._kernels.mapping import limit_mappings

# Memory bandwidth runs out well before this, and each thread holds buffers and descriptors.
MOST_THREADS = 16
CGROUPS, OWN_CGROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"
# Where torchrun, Open MPI and MPICH put the number of ranks on this machine.
LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
MAX_MAP_COUNT, USUAL_MAP_COUNT = "/proc/sys/vm/max_map_count", 65_530


def default_threads() -> int:
    """The threads for work that mostly moves bytes."""
    return min(available_cpus(), MOST_THREADS)


def available_cpus() -> int:
    """This process's share of the processors, for work that they bound, such as decoding images."""
    if in_dataloader_worker():
        return 1
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sharing = max(1, _local_ranks())
    # The ranks divide all of the job's processors. One that is pinned to some has its part already.
    whole = max(own, _job_cpus()) if sharing > 1 else own
    return max(1, min(own, min(whole, _cpu_quota()) // sharing))


@cache
def memory_limit() -> int:
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([physical_memory(), *(limit[0] for limit in limits)])


@cache
def mapping_limits() -> tuple[int, int]:
    """The most bytes and files to map. The allocator and the libraries need mappings too."""
    words = _words(MAX_MAP_COUNT)
    allowed = int(words[0]) if words else USUAL_MAP_COUNT
    return memory_limit(), allowed // 4


limit_mappings(mapping_limits)


def physical_memory() -> int:
    """The machine's memory, or as much of it as `ulimit -v` allows."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX is eight words: its own size in bytes, then the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    import resource

    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    return whole if allowed == resource.RLIM_INFINITY else min(whole, allowed)


def cache_home() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)


def _local_ranks() -> int:
    """The ranks on this machine, or 0 if nothing says."""
    for name in LOCAL_SIZE_VARIABLES:
        if size := number_in(name):
            return size
    if "LOCAL_RANK" not in os.environ:
        return 0
    # Lightning's launchers say at most how many ranks the whole job has.
    group = process_group()
    ranks = group[1] if group else number_in("WORLD_SIZE")
    if os.environ.get("MASTER_ADDR", "localhost") in ("localhost", "127.0.0.1", "::1"):
        return ranks
    # A job that may span machines has a rank for each device.
    torch = sys.modules.get("torch")
    return min(ranks, int(torch.accelerator.device_count())) if torch else 0


def process_group() -> tuple[int, int] | None:
    """The rank and the world size of `torch.distributed`, if it has been set up."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def in_dataloader_worker() -> bool:
    # A process that hasn't imported all of torch is no worker of its DataLoader.
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return bool(worker_info and worker_info())


def number_in(variable: str) -> int:
    """The count in an environment variable, or 0 if it has none."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def _job_cpus() -> int:
    """The processors of the launcher that started the ranks, or 0 if that can't be told."""
    try:
        return len(os.sched_getaffinity(os.getppid())) if hasattr(os, "sched_getaffinity") else 0
    except OSError:
        return 0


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
