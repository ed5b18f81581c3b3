"""The manual's recipes for JAX, on four devices."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs" / "sharding.md"
SCRIPT = """
import doctest, sys, numpy as np, fastload as fl
section = open(sys.argv[1], encoding="utf-8").read().split("## JAX")[1].split("\\n## ")[0]
test = doctest.DocTestParser().get_doctest(section, {"fl": fl, "np": np}, "JAX", None, 0)
assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
for array in test.globs["batches"][1]["y"], test.globs["weight"]:
    print([shard.data.ravel().tolist()[:2] for shard in array.addressable_shards])
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jax"), reason="needs jax")
def test_recipes_give_each_device_its_own_part(tmp_path):
    settings = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SCRIPT, PAGE]
    shown = subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)
    assert shown.splitlines() == [
        "[[8, 9], [10, 11], [12, 13], [14, 15]]",
        "[[0.0, 1.0], [2.0, 3.0], [4.0, 5.0], [6.0, 7.0]]",
    ]
