"""Any object of ours can be collected in any cycle, in any order, on any thread."""

import os
import subprocess
import sys
from itertools import count

import garbage
import pytest
from faulty_server import FaultyServer


@pytest.mark.parametrize("threads", [1, 4, 16])
@pytest.mark.parametrize(("place", "rounds"), [("local", 15), ("remote", 8)])
def test_unfinished_reads_are_collected_without_a_crash_a_hang_or_noise(
    tmp_path, place, rounds, threads
):
    if place == "remote":
        pytest.importorskip("urllib3")
    seed = threads
    command = [sys.executable, "-m", "garbage", tmp_path, place, threads, seed, rounds]
    # Under the sanitizers, a script's own folder isn't searched for modules.
    folders = [os.path.dirname(garbage.__file__), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


RETRIED = """
import gc, sys, fastload as fl

for number in range(5):
    ds = fl.open(f"{sys.argv[1]}/{{0..2}}.tar", fields="cls", cache_dir=f"cache-{number}")
    print(sum(map(len, ds.batches(8))))
    gc.collect()
"""


def test_read_that_was_retried_can_be_collected(tmp_path):
    pytest.importorskip("urllib3")
    garbage.write_shards(tmp_path)
    attempts = count()

    def fail_now_and_then(request):
        end = request.headers.get("range", "").rpartition("-")[2]
        if request.target == "/0.tar" and int(end or 0) > 1 << 20 and next(attempts) % 3 == 0:
            return 503
        return None

    with FaultyServer(tmp_path) as server:
        server.always = fail_now_and_then
        command = [sys.executable, "-c", RETRIED, server.url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "72\n" * 5, "")
    assert next(attempts) > 1
