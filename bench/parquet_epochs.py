"""The parts of the Parquet rows that run in other processes."""

import importlib
import io
import math
import random
from pathlib import Path
from typing import Any

import numpy as np

import fastload as fl
from image_epochs import MEAN, SIZE, STD, Pair
from machine import _proc_mib


def private_mib(paths: list[Path], shuffle: Any) -> list[float]:
    """The process's anonymous memory after each batch of an epoch."""
    with fl.open(paths) as dataset:
        return [_proc_mib("self/status", "RssAnon") for _ in dataset.batches(256, shuffle=shuffle)]


def datasets_loader(paths: list[Path], folder: Path, batch: int, workers: int) -> Any:
    """`datasets` converts the files to Arrow first, which isn't timed."""
    datasets, torch = map(importlib.import_module, ["datasets", "torch"])
    converted = datasets.Dataset.from_parquet([*map(str, paths)], cache_dir=str(folder))
    return torch.utils.data.DataLoader(
        converted,
        batch,
        shuffle=True,
        num_workers=workers,
        collate_fn=_collated,
        persistent_workers=True,
        multiprocessing_context="fork",
    )


def _collated(records: list[dict[str, Any]]) -> Pair:
    """Images stay uint8 until a whole batch is normalised at once."""
    torch = importlib.import_module("torch")
    pixels = np.stack([_augmented(record["image"]["bytes"]) for record in records])
    std, mean = (torch.tensor(each)[:, None, None] for each in (STD, MEAN))
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    labels = torch.tensor([record["label"] for record in records])
    return images.mul_(1 / (255 * std)).sub_(mean / std), labels


def _augmented(jpeg: bytes) -> Any:
    """A random resized crop and a flip, with Pillow."""
    pillow = importlib.import_module("PIL.Image")
    image = pillow.open(io.BytesIO(jpeg))
    width = height = math.inf
    while width > image.width or height > image.height:
        area = random.uniform(0.08, 1) * image.width * image.height
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, left + width, top + height)
    pixels = np.asarray(image.resize((SIZE, SIZE), pillow.BILINEAR, box))
    return pixels[:, ::-1] if random.random() < 0.5 else pixels
