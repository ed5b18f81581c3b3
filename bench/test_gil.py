"""The share of an epoch that holds the GIL, which bounds what more threads can gain.

Another process runs epochs with one thread, so that nothing waits for the GIL, and py-spy samples
it: once counting every sample, and once only those in which it holds the GIL.
"""

import io
import itertools
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pytest
import skimage.data

import fastload as fl
from inputs import Inputs
from report import Report
from test_fine_tuning import FIELD, token_lists
from test_tokens import corpus

CROP = fl.Image(224, crop="random-resized", flip=True, convert="float32")


def images(inputs: Inputs, kind: str) -> tuple[fl.Dataset, int]:
    path = inputs.folder / f"astronauts-{kind}.tar"
    if not path.exists():
        picture = PIL.Image.fromarray(skimage.data.astronaut()).resize((500, 375))
        picture.save(file := io.BytesIO(), kind)
        fl.save(path, {kind: [file.getvalue()] * 512, "cls": np.arange(512)})
    return fl.open(path, fields=[kind, "cls"], convert={kind: CROP}, threads=1), 64


def packed_mix(inputs: Inputs) -> tuple[fl.Dataset, int]:
    parts = fl.open(corpus(inputs)[0], convert="int64", threads=1).split([1 / 16] * 16)
    return fl.mix([part.shuffled().pack(2049) for part in parts], range(1, 17)), 64


def padded_tokens(inputs: Inputs) -> tuple[fl.Dataset, int]:
    pad = fl.Pad(convert="int64")
    return fl.open(token_lists(inputs), fields=FIELD, convert=pad, threads=1), 32


# Each with the most that it may hold, in percent.
EPOCHS: dict[str, tuple[Callable[[Inputs], tuple[fl.Dataset, int]], float | None]] = {
    "JPEG": (lambda inputs: images(inputs, "jpeg"), 3),
    "PNG": (lambda inputs: images(inputs, "png"), 15),
    "a mix of 16 packed sources": (packed_mix, 15),
    "padded token lists": (padded_tokens, None),
}


def run_epochs(name: str, inputs: Inputs, started: Any) -> None:
    ds, batch_size = EPOCHS[name][0](inputs)
    epochs: Iterable[Any] = itertools.repeat(ds.batches(batch_size, shuffle=True))
    for number, _ in enumerate(itertools.chain.from_iterable(epochs)):
        if number == 8:
            started.set()


def samples(pid: int | None, seconds: int, path: Path, *options: str) -> int:
    spy = shutil.which("py-spy", path=str(Path(sys.executable).parent)) or "py-spy"
    command = [spy, "record", "--pid", str(pid), "--duration", str(seconds), "--rate", "500"]
    command += ["--nonblocking", "--format", "raw", "--output", str(path), *options]
    subprocess.run(command, check=True, capture_output=True)
    return sum(map(int, re.findall(r" (\d+)$", path.read_text(), re.MULTILINE)))


@pytest.mark.parametrize("name", EPOCHS)
def test_share_of_the_gil(report: Report, inputs: Inputs, tmp_path: Path, name: str) -> None:
    context = get_context("spawn")
    started = context.Event()
    child = context.Process(target=run_epochs, args=(name, inputs, started))
    child.start()
    try:
        assert started.wait(120)
        seconds = 1 if report.quick else 3
        running = samples(child.pid, seconds, tmp_path / "running")
        holding = samples(child.pid, seconds, tmp_path / "holding", "--gil")
    finally:
        child.kill()
    what = f"Share of an epoch's CPU time that holds the GIL: {name}"
    report.note(what, 100 * holding / running, "%", EPOCHS[name][1], f"of {running:,} samples")
