"""Default threads and the memory limit, on made-up machines."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from handmade import npy

import fastload as fl
from fastload._core import machine

GIB = 1 << 30
V1 = "5:memory:/job\n4:cpu,cpuacct:/job\n0::/\n"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Make up a machine with 64 GiB, whose process belongs to the cgroups `own`."""

    def forget():
        machine.memory_limit.cache_clear()
        machine._cpu_quota.cache_clear()

    def pretend(files=(), own="0::/pod/job\n", cpus=12):
        for name, content in dict(files, own=own).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(machine, "CGROUPS", str(tmp_path))
        monkeypatch.setattr(machine, "OWN_CGROUPS", str(tmp_path / "own"))
        monkeypatch.setattr(machine, "physical_memory", lambda: 64 * GIB)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)), raising=False)
        monkeypatch.delenv("LOCAL_WORLD_SIZE", raising=False)
        forget()

    yield pretend
    forget()


@pytest.mark.parametrize(("cpus", "threads"), [(1, 1), (12, 12), (256, machine.MOST_THREADS)])
def test_threads_follow_the_affinity(pretend, cpus, threads):
    pretend(cpus=cpus)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(("cpus", "threads"), [(6, 6), (None, 1)])
def test_threads_follow_the_cpu_count_where_there_is_no_affinity(
    pretend, monkeypatch, cpus, threads
):
    pretend()
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: cpus)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "max 100000"}, 12),
        ({"cpu.max": "400000 100000"}, 4),
        ({"pod/job/cpu.max": "250000 100000"}, 3),
        ({"pod/job/cpu.max": "10000 100000"}, 1),
        ({"pod/job/cpu.max": "9900000 100000"}, 12),
        ({"pod/cpu.max": "100000 50000", "pod/job/cpu.max": "800000 100000"}, 2),
        ({"pod/other/cpu.max": "100000 100000"}, 12),
    ],
    ids=str,
)
def test_threads_follow_a_cgroup_v2_quota(pretend, files, threads):
    pretend(files)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("groups", "threads"),
    [
        ({"cpu": (-1, 100000)}, 12),
        ({"cpu": (300000, 100000)}, 3),
        ({"cpu": (-1, 100000), "cpu/job": (200000, 100000)}, 2),
        ({"cpu": (-1, 100000), "cpu/job": (200000, 50000)}, 4),
    ],
    ids=str,
)
def test_threads_follow_a_cgroup_v1_quota(pretend, groups, threads):
    files = {f"{group}/cpu.cfs_quota_us": quota for group, (quota, _) in groups.items()}
    files |= {f"{group}/cpu.cfs_period_us": period for group, (_, period) in groups.items()}
    pretend(files, V1)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(("ranks", "threads"), [("4", 2), ("16", 1), ("0", 8), ("", 8), ("x", 8)])
def test_ranks_on_one_machine_share_its_processors(pretend, monkeypatch, ranks, threads):
    pretend({"cpu.max": "800000 100000"})
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("variables", "devices", "threads"),
    [
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 0, 2),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1"}, 0, 2),
        ({"LOCAL_RANK": "1", "WORLD_SIZE": "16", "MASTER_ADDR": "first-node"}, 2, 4),
        ({"WORLD_SIZE": "4"}, 0, 8),
    ],
)
def test_other_launchers_ranks_share_them_too(pretend, monkeypatch, variables, devices, threads):
    pretend({"cpu.max": "800000 100000"})
    accelerator = SimpleNamespace(device_count=lambda: devices)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(accelerator=accelerator))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(("worker", "threads"), [(SimpleNamespace(id=0), 1), (None, 12)])
def test_torch_worker_gets_one_thread(pretend, monkeypatch, worker, threads):
    pretend()
    data = SimpleNamespace(get_worker_info=lambda: worker)
    monkeypatch.setitem(sys.modules, "torch.utils.data", data)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("files", "own", "gib"),
    [
        ({}, "", 64),
        ({"memory.max": "max"}, "0::/", 64),
        ({"memory.max": 2 * GIB}, "0::/", 2),
        ({"pod/memory.max": 3 * GIB, "pod/job/memory.max": 8 * GIB}, "0::/pod/job", 3),
        ({"memory/memory.limit_in_bytes": 2**63 - 4096}, V1, 64),
        ({"memory/job/memory.limit_in_bytes": 5 * GIB}, V1, 5),
    ],
)
def test_memory_limit_is_the_least_that_applies(pretend, files, own, gib):
    pretend(files, own)
    assert machine.memory_limit() == gib * GIB


def test_load_refuses_a_result_past_the_cgroup_limit(pretend):
    pretend({"memory.max": 1000})
    assert len(fl.load(npy(np.zeros(900, "u1")))) == 900
    with pytest.raises(fl.LimitError):
        fl.load(npy(np.zeros(1100, "u1")))


def test_physical_memory_is_the_real_machines():
    # A container may show its own limit in /proc/meminfo, which is where psutil looks.
    total = psutil.virtual_memory().total
    assert machine.physical_memory() == total or machine.memory_limit() == total
