"""Whole training recipes, beside DALI, and torchvision and Pillow in a DataLoader.

No one library is the quickest at every step, so three peers divide the steps in different ways.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pytest

import fastload as fl
from contest import Contender, Contest
from image_epochs import SIZE, Pair
from inputs import Inputs
from test_images import NORMALISE, shards, start_peer, summarised

__all__ = ["start_peer"]  # a fixture

SIMCLR = [fl.ops.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), fl.ops.Grayscale(0.2), fl.ops.Blur(p=0.5)]
RECIPES: dict[str, dict[str, Any]] = {
    "RandAugment": {"interpolation": "bicubic", "ops": [fl.ops.RandAugment()]},
    "SimCLR": {"views": 2, "ops": SIMCLR},
}
PEERS = {
    "torchvision on Pillow's pictures": "never",
    "torchvision, cropping tensors and then on pictures": "crop",
    "torchvision on tensors": "always",
}


def views_and_labels(batches: fl.Batches) -> Iterator[Pair]:
    for batch in batches:
        views = batch["jpg"].reshape(-1, 3, SIZE, SIZE)
        yield views, batch["cls"].repeat(len(views) // len(batch["cls"]))


@pytest.mark.parametrize(
    ("recipe", "result", "batch"),
    [
        ("RandAugment", "a bicubic crop with RandAugment", 64),
        ("SimCLR", "SimCLR's two views", 32),
    ],
    ids=["randaugment", "simclr"],
)
def test_recipe(
    contest: Contest,
    inputs: Inputs,
    start_peer: Callable[..., Contender],
    recipe: str,
    result: str,
    batch: int,
) -> None:
    count = batch * min(6, inputs.size(6))
    paths = shards(inputs, count, 1)
    augment = fl.Image(SIZE, crop="random-resized", flip=True, convert=NORMALISE, **RECIPES[recipe])
    peer = partial(start_peer, "augmented", paths, count, batch, recipe=recipe)
    with fl.open(paths, fields=["jpg", "cls"], convert={"jpg": augment}) as dataset:
        contest.compare(
            f"{count} ImageNet-sized JPEGs to {result}, 224, float32",
            partial(views_and_labels, dataset.batches(batch, shuffle=True)),
            {name: peer(tensors=tensors) for name, tensors in PEERS.items()},
            also={"DALI on the CPU": start_peer("dali", paths, count, batch, recipe=recipe)},
            target=3,
            view=summarised,
            # Each contender draws its own crops and changes, and mean colours vary with them.
            tolerance=5 / np.sqrt(count),
        )
