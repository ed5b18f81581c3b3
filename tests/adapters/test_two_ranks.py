"""Real jobs of each trainer on two ranks, judged by what their steps saw."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import fastload as fl

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the jobs fork, and use the interface lo"),
]


def launch(tmp_path_factory, package):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    folder = tmp_path_factory.mktemp(package)
    np.save(folder / "rows.npy", np.arange(40))
    script = Path(__file__).with_name(f"{package}_jobs.py")
    # With a port given, Lightning doesn't look for one. The ranks meet in a file and never use it.
    settings = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    settings |= {"OMP_NUM_THREADS": "1", "FASTLOAD_CACHE": str(folder / "cache")}
    command = [sys.executable, script]
    with subprocess.Popen(command, cwd=folder, env=os.environ | settings, process_group=0) as job:
        try:
            assert job.wait(500) == 0
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    return folder


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return launch(tmp_path_factory, "lightning")


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    return launch(tmp_path_factory, "accelerate")


@pytest.fixture(scope="module")
def transformers(tmp_path_factory):
    return launch(tmp_path_factory, "transformers")


def notes(folder, job, what, rank):
    return [*map(json.loads, (folder / f"{job}.{what}.{rank}").read_text().splitlines())]


def trained_on(folder, job):
    """Each step's epoch, and the rows of both ranks."""
    steps = zip(*(notes(folder, job, "train", rank) for rank in range(2)), strict=True)
    return [(epoch, left + right) for (epoch, left), (_, right) in steps]


def expected(limit=5):
    """The same, from one rank with twice the batch size and no trainer."""
    batches = fl.open(np.arange(40)).batches(8, shuffle=True, seed=1)
    return [(epoch, rows.tolist()) for epoch in range(3) for rows in list(batches)[:limit]]


WHOLE_JOBS = [
    ("lightning", "fork"),
    ("lightning", "spawn"),
    ("lightning", "popen"),
    ("accelerate", "whole"),
]


@pytest.mark.parametrize(("trainer", "job"), WHOLE_JOBS)
def test_loader_made_before_the_group_gives_each_record_once_an_epoch(request, trainer, job):
    steps = trained_on(request.getfixturevalue(trainer), job)
    for number in range(3):
        assert sorted(row for e, rows in steps if e == number for row in rows) == list(range(40))
    assert steps == expected()


@pytest.mark.parametrize(("trainer", "job"), WHOLE_JOBS)
def test_padded_validation_gathers_each_record_once(request, trainer, job):
    for rank in range(2):
        gathered = notes(request.getfixturevalue(trainer), job, "validation", rank)
        assert gathered == [list(range(8)), [8]] * 3


def test_limit_train_batches_gives_new_records_in_each_epoch(lightning):
    steps = trained_on(lightning, "limited")
    assert len({frozenset(rows) for _, rows in steps}) == 6
    assert steps == expected(limit=2)


@pytest.mark.parametrize(
    ("trainer", "job", "step", "limit"),
    [
        ("lightning", "middle", 7, 5),
        ("lightning", "last-step", 10, 5),
        ("lightning", "validation-end", 10, 5),
        ("lightning", "epoch-end", 10, 5),
        ("lightning", "limited", 4, 2),
        ("accelerate", "middle", 7, 5),
        ("accelerate", "last-step", 10, 5),
    ],
)
def test_killed_job_resumes_with_no_record_repeated_or_lost(request, trainer, job, step, limit):
    folder, steps = request.getfixturevalue(trainer), expected(limit)
    assert trained_on(folder, f"{job}-killed") == steps[:step]
    assert trained_on(folder, f"{job}-resumed") == steps[step:]


@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "transformers"])
@pytest.mark.parametrize("rank", [0, 1])
def test_records_rates_syncs_and_weights_are_those_of_a_dataloader(request, trainer, rank):
    folder = request.getfixturevalue(trainer)
    wanted = notes(folder, "torch", "steps", rank)
    assert [syncs for _, _, syncs, _ in wanted] == [False, True, False, True, True] * 3
    assert notes(folder, "fastload", "steps", rank) == wanted
    for step in (7, 10):
        assert notes(folder, f"{step}-killed", "steps", rank) == wanted[:step]
        assert notes(folder, f"{step}-resumed", "steps", rank) == wanted[step:]


def test_gather_for_metrics_leaves_the_fillers_out(accelerate):
    for job in ("torch", "fastload"):
        assert notes(accelerate, job, "validation", 0) == [[list(range(8)), [8]]] * 3


def test_length_that_would_halve_a_prepared_schedule_is_refused(accelerate):
    assert "must not go through prepare" in notes(accelerate, "meshes", "length", 0)[0]
    assert notes(accelerate, "meshes", "listed", 0) == [5]


@pytest.mark.parametrize("what", ["accelerate", "mesh", "group"])
def test_tensor_parallel_ranks_get_the_same_batch(accelerate, what):
    assert [notes(accelerate, "meshes", what, rank) for rank in range(2)] == [[[0, 1]]] * 2


@pytest.mark.parametrize("what", ["world", "second-world"])
def test_groups_of_every_rank_split_the_records(accelerate, what):
    assert [notes(accelerate, "meshes", what, rank) for rank in range(2)] == [[[0, 1]], [[2, 3]]]


@pytest.mark.parametrize(
    ("what", "message"),
    [("bare", "Pass group="), ("whole-mesh", "2 dimensions"), ("both", "not both")],
)
def test_mesh_whose_data_parallel_ranks_are_unknown_is_refused(accelerate, what, message):
    assert all(message in notes(accelerate, "meshes", what, rank)[0] for rank in range(2))


def test_loader_follows_the_mesh_of_lightnings_model_parallel_strategy(lightning):
    left, right = (notes(lightning, "tensor-parallel", "train", rank) for rank in range(2))
    assert left == right
    assert sorted(row for epoch, rows in left if epoch == 0 for row in rows) == list(range(40))
    assert trained_on(lightning, "data-parallel") == expected()


@pytest.mark.parametrize("job", ["fork", "spawn", "popen"])
def test_ranks_of_lightnings_launchers_share_the_processors(lightning, job):
    from fastload._core.machine import available_cpus

    share = max(1, available_cpus() // 2)
    assert [notes(lightning, job, "threads", rank) for rank in range(2)] == [[share]] * 2


def test_trainer_of_transformers_evaluates_each_record_once(transformers):
    for rank in range(2):
        assert notes(transformers, "torch", "validation", rank) == [list(range(9))] * 3
        assert notes(transformers, "fastload", "validation", rank) == [list(range(9))] * 4
        [(loss, of_one_batch)] = notes(transformers, "fastload", "loss", rank)
        assert loss == pytest.approx(of_one_batch, rel=1e-5)
        assert notes(transformers, "fastload", "logits", rank)[0] < 1e-5
