"""Filling models that four ranks share, judged by the gathered weights and the bytes read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the job forks, and uses the interface lo"),
]

WAYS = ["FSDP2", "hybrid", "tensor parallel", "both", "interleaved"]
SCENARIOS = [f"{way}, {shards}" for way in WAYS for shards in ("even", "uneven")]
SCENARIOS += ["both, cast", "both, after a step"]
# For the header and the look at the file's start.
SLACK = 8 << 10


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    pytest.importorskip("safetensors.torch")
    folder = tmp_path_factory.mktemp("sharded")
    command = [sys.executable, Path(__file__).with_name("sharded_jobs.py")]
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=settings, check=True, timeout=500)
    return [json.loads((folder / f"seen.{rank}").read_text()) for rank in range(4)]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_shards_make_up_the_stored_weights(ranks, scenario):
    for seen in ranks:
        assert seen[scenario]["returned"] == [[], []]
        assert set(seen[scenario]["equal"]) == {True}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_rank_reads_only_its_own_shard(ranks, scenario):
    for seen in (each[scenario] for each in ranks):
        assert seen["shard"] <= seen["from the object"] <= seen["shard"] + SLACK
        assert seen["from the path"] <= seen["shard"] + SLACK


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("FSDP1", "before it is wrapped"),
        ("FSDP1's copies", "before it is wrapped"),
        ("DTensors", "load_into"),
        ("partial", "partial sum"),
        ("odd", "before it is sharded"),
    ],
)
def test_what_cannot_be_filled_in_place_is_refused(ranks, case, advice):
    for seen in ranks:
        assert advice in seen[case]


def test_model_that_is_filled_before_fsdp1_wraps_it_gives_the_trained_outputs(ranks):
    assert all(seen["advice works"] for seen in ranks)


def test_distributed_checkpoint_restores_each_ranks_position(ranks):
    unbroken, resumed = zip(*(seen["resumed"] for seen in ranks), strict=True)
    assert resumed == unbroken
    assert len({row for rows in resumed for row in rows}) == 8
