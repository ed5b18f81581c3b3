"""The programs in examples/ do what they say."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastload as fl

pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=300)


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
def test_small_network_reaches_85_percent_on_fashion_mnist():
    accuracies = re.findall(r"test accuracy ([\d.]+)%", run("train_fashion_mnist.py"))
    assert float(accuracies[-1]) >= 85


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL, and gloo on loopback")
@pytest.mark.slow
def test_job_killed_on_two_ranks_and_resumed_on_three_delivers_each_record_once(tmp_path):
    output = run("resume_on_more_ranks.py", tmp_path)
    assert "exit codes [-9, -9]" in output
    steps = json.loads((tmp_path / "checkpoint.json").read_text())["steps"]
    assert [len(step) for step in steps] == [2] * 5 + [3] * (len(steps) - 5)
    assert len(steps) > 5
    delivered = [record for step in steps for batch in step for record in batch]
    assert sorted(delivered) == fl.load(str(tmp_path / "*.tfrecord"), fields="id").tolist()
    assert len(set(delivered)) == 1200


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL, and gloo on loopback")
def test_language_model_on_a_mix_is_killed_and_resumes_on_more_ranks():
    output = run("train_on_mixed_tokens.py")
    assert "25 steps on 2 ranks\n35 steps on 3 ranks\neach of 1440 records once" in output
    first, last = map(float, re.search(r"loss from (\S+) to (\S+)", output).groups())
    assert first > 5 and last < 0.5
