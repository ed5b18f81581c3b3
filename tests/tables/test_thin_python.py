"""Python's work doesn't grow with a batch's fields or shards, and a small file is opened once."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from handmade import npy, write
from tfrecords import example, ints, tfrecord

import fastload as fl


def calls_in_a_batch(ds):
    """The Python functions that are entered."""
    steps, events = iter(ds.batches(64, shuffle=True, prefetch=0)), []
    next(steps), next(steps)
    sys.setprofile(lambda frame, event, argument: events.append(event))
    next(steps)
    sys.setprofile(None)
    return events.count("call")


def examples(folder, fields, shards):
    record = example(**{f"f{k}": ints(*range(1 + k % 3)) for k in range(fields)})
    paths = [write(folder / f"{k}", tfrecord([record]) * (200 // shards)) for k in range(shards)]
    ragged = {f"f{k}": fl.Feature("int64", (None,) if k % 3 else ()) for k in range(fields)}
    return fl.open(paths, format=fl.Example(ragged))


def structs(folder, fields, shards):
    paths = [write(folder / f"{k}", bytes(fields * 200 // shards)) for k in range(shards)]
    return fl.open(paths, format=fl.Layout([(f"f{k}", "u1") for k in range(fields)]))


@pytest.mark.parametrize("make", [examples, structs])
def test_batch_takes_the_same_few_calls_whatever_its_fields_and_shards(tmp_path, make):
    few = calls_in_a_batch(make(tmp_path / "few", 2, 2))
    assert few == calls_in_a_batch(make(tmp_path / "many", 40, 100))
    assert few <= 32


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    "content", [npy(np.arange(3000)), tfrecord([example(x=ints(1))]) * 900], ids=["npy", "tfrecord"]
)
def test_small_file_is_opened_once(tmp_path, content):
    if subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("tracing isn't allowed here")
    for k in range(100):
        write(tmp_path / f"part-{k}.data", content)
    trace = ["strace", "-f", "-e", "trace=open,openat", sys.executable, "-c"]
    script = f"import fastload; fastload.load({str(tmp_path / 'part-*')!r})"
    log = subprocess.run([*trace, script], capture_output=True, text=True, check=True).stderr
    assert log.count('.data"') == 100
