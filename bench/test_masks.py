"""Images with their segmentation masks, beside torchvision and Pillow in a DataLoader."""

import io
import tarfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

import fastload as fl
from contest import Contender, Contest
from image_epochs import MOST_LABELS, SIZE
from inputs import Inputs
from test_images import (
    HEIGHT,
    NORMALISE,
    PHOTOGRAPHS,
    WIDTH,
    jpeg,
    pairs,
    photograph,
    start_peer,
    summarised,
)

__all__ = ["start_peer"]  # a fixture

PEERS = {"torchvision on tensors": "always", "Pillow": "never"}


def palette_png(label: int) -> bytes:
    """A few smooth regions, as in Pascal VOC. Each id ends in the label, for the summary."""
    blurred = photograph(label).convert("L").resize((8, 6)).resize((WIDTH, HEIGHT), 3)
    mask = blurred.point(lambda level: level // 48 * MOST_LABELS + label)
    mask.putpalette(bytes(range(256)) * 3)
    mask.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def shard(inputs: Inputs, count: int) -> Path:
    def archive(rng: Generator) -> Iterable[Any]:
        labels = [k % len(PHOTOGRAPHS) for k in range(min(count, 32))]
        pool = [{"jpg": jpeg(rng, label, 1), "png": palette_png(label)} for label in labels]
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as tar:
            for k in range(count):
                for extension, data in pool[k % len(pool)].items():
                    member = tarfile.TarInfo(f"{k:06}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        yield file.getbuffer()

    return inputs._file(f"photographs-with-masks-{count}.tar", archive)


def test_image_with_its_mask(
    contest: Contest, inputs: Inputs, start_peer: Callable[..., Contender]
) -> None:
    batch = 32
    count = batch * min(12, inputs.size(12))
    path = shard(inputs, count)
    convert: dict[str, Any] = {
        "jpg": fl.Image(SIZE, crop="random-resized", flip=True, convert=NORMALISE),
        "png": fl.Mask("jpg", convert="int64"),
    }
    peer = partial(start_peer, "masked", [path], count, batch)
    with fl.open(path, fields=["jpg", "png"], convert=convert) as dataset:
        contest.compare(
            f"{count} JPEGs of VOC's size with palette masks, random-resized to 224",
            partial(pairs, dataset.batches(batch, shuffle=True)),
            {name: peer(tensors=tensors) for name, tensors in PEERS.items()},
            target=2.5,
            view=summarised,
            # Each contender draws its own boxes, and a photograph's mean colour varies with them.
            tolerance=3 / np.sqrt(count),
        )
