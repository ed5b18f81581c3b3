"""Opening very many shards whose indexes are cached, beside the cost of listing and `stat`."""

import io
import os
import tarfile
import time
from pathlib import Path

import fastload as fl
from contest import OURS, Contest
from inputs import Inputs
from report import Report

SAMPLES = 8


def tar_shards(inputs: Inputs, count: int) -> Path:
    """A folder of small shards. Reopening reads none of them, so their size hardly matters."""
    folder = inputs.folder / f"tar-shards-{count}"
    if folder.exists():
        return folder
    with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as archive:
        for k in range(SAMPLES):
            member = tarfile.TarInfo(f"{k}.cls")
            member.size = 1
            archive.addfile(member, io.BytesIO(b"3"))
    partial = folder.with_suffix(".partial")  # An interrupted run leaves no input.
    partial.mkdir(parents=True, exist_ok=True)
    for k in range(count):
        (partial / f"{k:05}.tar").write_bytes(shard.getvalue())
    time.sleep(2)  # Newer files than this aren't trusted by their times alone.
    return partial.rename(folder)


def test_reopening_tar_shards(contest: Contest, report: Report, inputs: Inputs) -> None:
    count = inputs.size(20_000)
    folder = tar_shards(inputs, count)

    def reopen() -> None:
        with fl.open(folder / "*.tar") as ds:
            assert len(ds) == count * SAMPLES

    def stats() -> list[os.stat_result]:
        return [os.stat(os.path.join(folder, name)) for name in os.listdir(folder)]

    reopen()
    ms = contest.race(reopen, {"stat": stats})
    start = time.process_time()
    reopen()
    used = 1e3 * (time.process_time() - start)
    detail = f"{ms[OURS]:,.0f} ms elapsed; listing and stat take {ms['stat']:,.0f} ms"
    report.note(f"CPU time to reopen {count:,} indexed tar shards", used, "ms", 2000, detail)
