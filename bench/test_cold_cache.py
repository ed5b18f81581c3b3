"""Reads that reach the disk: a whole load, the read hints, streaming and resuming."""

from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pytest

import fastload as fl
import loads
import numpy_peers
import probes
from contest import OURS, Contender, Contest, stopwatch
from equality import assert_same, flatten
from inputs import Inputs
from machine import LINUX, evict, in_new_process, read_through
from report import Report, Row

pytestmark = pytest.mark.skipif(not LINUX, reason="needs posix_fadvise and /proc")

COPIES = 28  # Of 154 MB: 4.3 GB.


@pytest.fixture
def large(inputs: Inputs) -> Path:
    return inputs.repeated(inputs.cifar(), COPIES)


def compare_hints(contest: Contest, workload: str, path: Path, job: Contender) -> None:
    def run(hints: str) -> Any:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FASTLOAD_READ_HINTS", hints)
            return job()

    on, off = partial(run, "1"), {"fastload, hints off": partial(run, "0")}
    contest.compare(f"Read hints: {workload}", on, off, before=partial(evict, path))


def test_cold_rsv(contest: Contest, inputs: Inputs) -> None:
    path = inputs.rsv()
    contest.compare(
        "RSV, 300,000 records, cold cache",
        partial(fl.load, path),
        {"np.memmap, checked, copied": partial(numpy_peers.rsv, path)},
        also={"numpy on two threads": partial(numpy_peers.rsv, path, threads=2)},
        target=1,
        floor=lambda _: partial(read_through, path),  # Here the disk is the floor.
        before=partial(evict, path),
    )


def test_hints_scan(contest: Contest, inputs: Inputs) -> None:
    path = inputs.rsv()
    compare_hints(contest, "cold scan of 237 MB", path, partial(fl.load, path))


def test_hints_gather(contest: Contest, inputs: Inputs, large: Path) -> None:
    count = inputs.size(50_000) * COPIES
    rows = np.random.default_rng(0).integers(count, size=inputs.size(2000))

    def gather() -> Any:
        with fl.open(large, format="cifar10") as dataset:
            return dataset[rows]

    compare_hints(contest, "cold gather of 2,000 records in 4.3 GB", large, gather)


@pytest.mark.parametrize("kind", ["cifar", "tfrecord"])
def test_stream(report: Report, inputs: Inputs, kind: str) -> None:
    format: Any
    if kind == "cifar":
        parts, format = inputs.cifar(), "cifar10"
    else:
        parts, format = inputs.tfrecords("images"), loads.declared("images")
    path = inputs.repeated(parts, COPIES)
    expected = COPIES * probes.digest(fl.load(parts, format=format))
    orders = {"in order": False, "block shuffle": "blocks"}
    plain: list[float] = []
    streams: dict[str, list[probes.Streamed]] = {order: [] for order in orders}
    # A virtual disk's rate drifts by a factor of two or more, so these take turns.
    for _ in range(1 if report.quick else 3):
        evict(path)
        plain.append(stopwatch(partial(read_through, path)).seconds)
        for order, shuffle in orders.items():
            streams[order].append(in_new_process(probes.stream, path, format, shuffle))

    for order, runs in streams.items():
        assert {run.digest for run in runs} == {expected}
        what = f"Cold stream of {path.stat().st_size / 1e9:.1f} GB ({kind}), {order}"
        ours, disk = 1e3 * median(run.seconds for run in runs), {"plain reads": 1e3 * median(plain)}
        target = 0.8 if orders[order] else None
        report.rows.append(Row(f"stream[{kind}, {order}]", what, ours, disk, {}, target, None))
        peak = max(run.peak_mib for run in runs)
        report.note(f"{what}: resident", peak, "MiB", 256, "the whole process")
    evict(path)  # Leaves the cache to the files of later rows.


@pytest.mark.parametrize("shuffle", [False, True, "blocks"], ids=["in_order", "global", "blocks"])
def test_resume(contest: Contest, report: Report, large: Path, shuffle: Any) -> None:
    if shuffle is True:
        read_through(large)  # Reaching mid-epoch by cold random reads would take minutes.
    with fl.open(large, format="cifar10") as dataset:
        batches = dataset.batches(256, shuffle=shuffle)
        epoch = iter(batches)
        for _ in range(len(batches) // 2):
            next(epoch)
        state, expected = batches.state_dict(), next(epoch)
        del epoch

        def first_batch(resume: bool) -> tuple[Any, Any]:
            batches = dataset.batches(256, shuffle=shuffle)
            if resume:
                batches.load_state_dict(state)
            epoch = iter(batches)
            return next(epoch), epoch  # Ending the iterator's threads is not timed.

        assert_same(flatten(first_batch(True)[0]), flatten(expected), 0, "the unbroken epoch")
        new = {"new": partial(first_batch, False)}
        ms = contest.race(partial(first_batch, True), new, partial(evict, large))
    what = f"First batch resumed mid-epoch, cold, shuffle={shuffle!r}"
    report.note(what, ms[OURS], "ms", detail=f"a new epoch: {ms['new']:.3g} ms")
