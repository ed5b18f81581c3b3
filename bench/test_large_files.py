"""Random reads from a file of the size that token corpora and embedding tables have."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fastload as fl
from contest import Contest
from inputs import Inputs
from machine import MIB


@pytest.fixture(scope="module")
def path(inputs: Inputs) -> Path:
    """4 GiB of noise, read once so that it is in the page cache."""
    large = inputs.repeated([inputs.noise(128 * MIB)], 32)
    with large.open("rb", buffering=0) as file:
        while file.read(16 * MIB):
            pass
    return large


def test_token_batches(contest: Contest, inputs: Inputs, path: Path) -> None:
    size, count = 1025, inputs.size(500)
    view = sliding_window_view(np.asarray(np.memmap(path, "<u2", "r")), size)
    with fl.open(path, format=fl.Layout("<u2"), convert="int64") as dataset:
        windows = dataset.windows(size, step=1)
        numbered = islice(windows.numbered().batches(64, shuffle=True), count)
        steps = [batch["row"].copy() for batch in numbered]
        contest.compare(
            "Token windows from a 4 GB file, 500 batches of 64 x 1,025, by batches()",
            lambda: islice(windows.batches(64, shuffle=True), count),
            {"sliding_window_view": lambda: (view[starts].astype(np.int64) for starts in steps)},
            target=1,
        )


def test_token_windows(contest: Contest, inputs: Inputs, path: Path) -> None:
    """Indexing reads one small batch at a time, on the caller's thread."""
    size = 1025
    view = sliding_window_view(np.asarray(np.memmap(path, "<u2", "r")), size)
    steps = np.random.default_rng(0).integers(len(view), size=(inputs.size(500), 64))
    with fl.open(path, format=fl.Layout("<u2"), convert="int64") as dataset:
        windows = dataset.windows(size, step=1)
        contest.compare(
            "Token windows from a 4 GB file, 500 batches of 64 x 1,025, by indexing",
            lambda: (windows[starts] for starts in steps),
            {"sliding_window_view": lambda: (view[starts].astype(np.int64) for starts in steps)},
        )


def test_scattered_rows(contest: Contest, inputs: Inputs, path: Path) -> None:
    table = np.asarray(np.memmap(path, "<u4", "r")).reshape(-1, 8)
    steps = np.random.default_rng(0).integers(len(table), size=(inputs.size(100), 16_384))
    with fl.open(path, format=fl.Layout(("<u4", 8))) as dataset:
        contest.compare(
            "Scattered rows of 32 B from a 4 GB file, 100 times 16,384",
            lambda: (dataset[rows] for rows in steps),
            {"np.memmap, indexed": lambda: (table[rows] for rows in steps)},
            also={"np.take of the memmap": lambda: (table.take(rows, 0) for rows in steps)},
            target=3,
        )
