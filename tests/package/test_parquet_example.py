"""The example that trains from Parquet does what it says, from a disk and from S3."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from faulty_server import FaultyServer, isolate_aws

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_from_parquet.py"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL, and gloo on loopback"),
    pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist"),
    pytest.mark.skipif(
        not all(map(find_spec, ["torch", "datasets", "botocore"])),
        reason="needs torch and datasets",
    ),
]


def run(*arguments):
    return subprocess.check_output([sys.executable, EXAMPLE, *arguments], text=True, timeout=500)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    run("--write", root / "bucket" / "data")
    return root


def assert_trained(output):
    assert "2 ranks, exit codes [-9, -9]\n3 ranks, exit codes [0, 0, 0]" in output
    assert "Each of the 12,000 records was trained on once." in output
    assert int(re.search(r"(\d+)%", output)[1]) >= 75


def test_job_on_disk_is_killed_and_resumes_on_more_ranks(root):
    assert_trained(run("--source", root / "bucket" / "data"))


def test_job_on_s3_is_killed_and_resumes_on_more_ranks(root, monkeypatch):
    with FaultyServer(root) as server:
        isolate_aws(monkeypatch, server.url)
        assert_trained(run("--source", "s3://bucket/data"))
        assert server.requests
