"""Shuffled training batches, beside torch, and token windows, beside nanoGPT's sampling."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fastload as fl
import loads
import numpy_peers
from contest import Contest
from inputs import Inputs
from machine import MIB

BATCH = 256
CONVERT: dict[str, Any] = {"image": loads.normalise(axis=0), "label": "int64"}
# float32 rounding, summed over a class. One wrong record moves some pixel's sum by about 2.
TOLERANCE = 0.02

Batch = dict[str, Any]


def sums_by_label(epoch: Iterable[Batch]) -> Batch:
    """What an epoch holds, whatever its order."""
    sums, counts = np.zeros((10, 3, 32, 32)), np.zeros(10, np.int64)
    for batch in epoch:
        image, label = np.asarray(batch["image"]), np.asarray(batch["label"])
        assert (image.dtype, label.dtype) == (np.float32, np.int64)
        counts += np.bincount(label, minlength=10)
        for value in range(10):
            sums[value] += image[label == value].sum(0, np.float64)
    return {"sums": sums, "counts": counts}


class TorchEpochs:
    """CIFAR as tensors in memory. Reading the files is not timed."""

    def __init__(self, inputs: Inputs) -> None:
        self.torch = torch = pytest.importorskip("torch")
        data = numpy_peers.cifar(inputs.cifar())
        self.images = torch.from_numpy(data["image"])
        self.labels = torch.from_numpy(data["label"]).long()
        self.scale = torch.from_numpy(numpy_peers.SCALE).view(3, 1, 1)
        self.shift = torch.from_numpy(numpy_peers.SHIFT).view(3, 1, 1)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, i: int) -> Batch:
        return self.normalised(self.images[i], self.labels[i])

    def normalised(self, image: Any, label: Any) -> Batch:
        return {"image": image.float().mul_(self.scale).add_(self.shift), "label": label}

    def loader_by_record(self) -> Iterator[Batch]:
        return iter(self.torch.utils.data.DataLoader(self, BATCH, shuffle=True))

    def loader_by_batch(self) -> Iterator[Batch]:
        data = self.torch.utils.data
        loader = data.DataLoader(data.TensorDataset(self.images, self.labels), BATCH, shuffle=True)
        return (self.normalised(*batch) for batch in loader)

    def index_select(self) -> Iterator[Batch]:
        for rows in self.torch.randperm(len(self)).split(BATCH):
            yield self.normalised(self.images.index_select(0, rows), self.labels[rows])


def test_epoch_from_files(contest: Contest, inputs: Inputs) -> None:
    """The target is against a transform per record, as in torchvision; per batch is faster."""
    torch = TorchEpochs(inputs)
    with fl.open(inputs.cifar(), convert=CONVERT) as dataset:
        contest.compare(
            "Shuffled, normalised CIFAR epoch from files",
            partial(iter, dataset.batches(BATCH, shuffle=True)),
            {"torch DataLoader, normalising records": torch.loader_by_record},
            also={"torch DataLoader, normalising batches": torch.loader_by_batch},
            target=15,
            view=sums_by_label,
            tolerance=TOLERANCE,
        )


def test_epoch_from_memory(contest: Contest, inputs: Inputs) -> None:
    torch = TorchEpochs(inputs)
    with fl.open(fl.load(inputs.cifar()), convert=CONVERT) as dataset:
        contest.compare(
            "Shuffled, normalised CIFAR epoch from memory",
            partial(iter, dataset.batches(BATCH, shuffle=True)),
            {"torch index_select, mul_, add_": torch.index_select},
            target=1.3,
            view=sums_by_label,
            tolerance=TOLERANCE,
        )


def test_token_windows(contest: Contest, inputs: Inputs) -> None:
    """nanoGPT's sampling at its best: one lasting map, and one window for inputs and targets."""
    path, size = inputs.noise(128 * MIB), 1025
    tokens = np.asarray(np.memmap(path, "<u2", "r"))
    view = sliding_window_view(tokens, size)
    steps = np.random.default_rng(0).integers(len(view), size=(inputs.size(500), 64))

    def stacked() -> Iterator[Any]:
        for starts in steps:
            yield np.stack([tokens[i : i + size] for i in starts.tolist()], dtype=np.int64)

    with fl.open(path, format=fl.Layout("<u2"), convert="int64") as dataset:
        windows = dataset.windows(size, step=1)
        contest.compare(
            "Token windows, 500 batches of 64 x 1,025",
            lambda: (windows[starts] for starts in steps),
            {"memmap slices, stacked (nanoGPT)": stacked},
            also={"sliding_window_view": lambda: (view[s].astype(np.int64) for s in steps)},
        )


def test_token_batches(contest: Contest, inputs: Inputs) -> None:
    """The same sampling as a training loop does it, where two threads make the batches."""
    path, size, count = inputs.noise(128 * MIB), 1025, inputs.size(500)
    tokens = np.asarray(np.memmap(path, "<u2", "r"))

    with fl.open(path, format=fl.Layout("<u2"), convert="int64") as dataset:
        windows = dataset.windows(size, step=1)
        # A shuffle depends on the length alone, so this is where the same windows start.
        order = fl.open(np.arange(len(windows), dtype=np.int32)).batches(64, shuffle=True)
        steps = [starts.tolist() for starts in islice(order, count)]

        def stacked() -> Iterator[Any]:
            for starts in steps:
                yield np.stack([tokens[i : i + size] for i in starts], dtype=np.int64)

        view, arrays = sliding_window_view(tokens, size), np.array(steps)
        contest.compare(
            "Token windows, 500 batches of 64 x 1,025, by batches()",
            lambda: islice(windows.batches(64, shuffle=True), count),
            {"sliding_window_view": lambda: (view[s].astype(np.int64) for s in arrays)},
            also={"memmap slices, stacked (nanoGPT)": stacked},
            target=1,
        )
