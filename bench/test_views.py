"""Views, beside what they are made of, and torch's `DataLoader` over a dataset."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pytest

import fastload as fl
from contest import Contest
from inputs import Inputs
from machine import MIB


class ByRecord:
    """Hides `__getitems__`, so that a `DataLoader` asks for one record at a time."""

    def __init__(self, dataset: fl.Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return self.dataset[row]


def test_torch_dataloader(contest: Contest, inputs: Inputs) -> None:
    torch = pytest.importorskip("torch")

    def epoch(dataset: Any) -> Iterator[Any]:
        generator = torch.Generator().manual_seed(0)
        loader = torch.utils.data.DataLoader(dataset, 256, shuffle=True, generator=generator)
        return ({name: tensor.numpy() for name, tensor in batch.items()} for batch in loader)

    with fl.open(inputs.cifar()) as dataset:
        contest.compare(
            "Shuffled CIFAR epoch through torch's DataLoader",
            partial(epoch, dataset),
            {"the same, one record at a time": partial(epoch, ByRecord(dataset))},
        )


def test_windows_of_a_split(contest: Contest, inputs: Inputs) -> None:
    """A split should cost next to nothing, so the ratio should be near 1."""
    with fl.open(inputs.noise(128 * MIB), format=fl.Layout("<u2"), convert="int64") as dataset:
        whole, part = (
            each.windows(1025, step=1) for each in (dataset, dataset.split([0.9, 0.1])[0])
        )
        steps = np.random.default_rng(0).integers(len(part), size=(inputs.size(500), 64))
        contest.compare(
            "Token windows of a split, 500 batches of 64 x 1,025",
            lambda: (part[starts] for starts in steps),
            {"windows of the whole file": lambda: (whole[starts] for starts in steps)},
        )
