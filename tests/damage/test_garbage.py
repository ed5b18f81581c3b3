"""Any object of ours can be collected in any cycle, in any order, on any thread."""

import subprocess
import sys

import garbage
import pytest


@pytest.mark.parametrize("threads", [1, 4, 16])
@pytest.mark.parametrize(("place", "rounds"), [("local", 15), ("remote", 8)])
def test_unfinished_reads_are_collected_without_a_crash_a_hang_or_noise(
    tmp_path, place, rounds, threads
):
    if place == "remote":
        pytest.importorskip("urllib3")
    seed = threads
    command = [sys.executable, garbage.__file__, tmp_path, place, threads, seed, rounds]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")
