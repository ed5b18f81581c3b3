"""Augmented batches of images, beside DALI, tf.data, and torchvision with and without webdataset.

The peers in vision_peers.py run under the Python that FASTLOAD_BENCH_VISION_PYTHON names. Each
lives as long as its row, and runs an epoch whenever its turn comes.
"""

import importlib.util
import io
import json
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator

import fastload as fl
from contest import Contender, Contest
from fastload._core.machine import default_threads
from image_epochs import MEAN, SIZE, STD, Pair, summary
from inputs import Inputs

PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png"]
WIDTH, HEIGHT = 500, 375
NORMALISE = fl.Convert("float32", divide=255, mean=MEAN, std=STD)


class ChildEpoch(Iterator[Pair]):
    """An epoch in another process. Draining it waits for that epoch, whose batches stay there."""

    def __init__(self, child: "subprocess.Popen[str]") -> None:
        self.child = child

    def ask(self, request: str) -> Any:
        assert self.child.stdin and self.child.stdout
        print(request, file=self.child.stdin, flush=True)
        return json.loads(self.child.stdout.readline())

    def __next__(self) -> Pair:
        self.ask("epoch")
        raise StopIteration


def summarised(epoch: Iterator[Pair]) -> dict[str, Any]:
    if isinstance(epoch, ChildEpoch):
        return {name: np.array(value) for name, value in epoch.ask("summary").items()}
    return summary(epoch)


@pytest.fixture
def start_peer() -> Iterator[Callable[..., Contender]]:
    python = os.environ.get("FASTLOAD_BENCH_VISION_PYTHON")
    if not python:
        pytest.skip("needs FASTLOAD_BENCH_VISION_PYTHON")

    def start(peer: str, paths: list[Path], count: int, batch: int, **options: Any) -> Contender:
        options |= {"peer": peer, "paths": [*map(str, paths)], "count": count, "batch": batch}
        command = [python, str(Path(__file__).with_name("vision_peers.py"))]
        command.append(json.dumps(options | {"threads": default_threads()}))
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        children.enter_context(child)
        assert child.stdout
        if missing := json.loads(child.stdout.readline()).get("missing"):
            pytest.skip(f"FASTLOAD_BENCH_VISION_PYTHON has no {missing}")
        return partial(ChildEpoch, child)

    with ExitStack() as children:
        yield start


@cache
def photograph(label: int) -> Any:
    package = importlib.util.find_spec("skimage") or pytest.skip("needs scikit-image")
    path = Path(str(package.origin)).parent / "data" / PHOTOGRAPHS[label]
    return pytest.importorskip("PIL.Image").open(path).convert("RGB")


def jpeg(rng: Generator, label: int, tiles: int) -> bytes:
    """A mosaic of views of a photograph. An enlargement would lack detail, and decode too fast."""
    whole = photograph(label)
    mosaic = whole.resize((tiles * WIDTH, tiles * HEIGHT), 0)
    for across, down in np.ndindex(tiles, tiles):
        left, top, right, bottom = rng.uniform(0, 0.08, 4) * np.tile(whole.size, 2)
        box = (left, top, whole.width - right, whole.height - bottom)
        mosaic.paste(whole.resize((WIDTH, HEIGHT), box=box), (across * WIDTH, down * HEIGHT))
    mosaic.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def shards(inputs: Inputs, count: int, tiles: int) -> list[Path]:
    """One tar file for each thread, since webdataset shares them out whole among its workers."""
    files = min(default_threads(), count)

    def archive(first: int, rng: Generator) -> Iterable[Any]:
        pool = [jpeg(rng, k % len(PHOTOGRAPHS), tiles) for k in range(min(count, 32 // tiles))]
        with tarfile.open(
            fileobj=(file := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT
        ) as tar:
            for k in range(first * count // files, (first + 1) * count // files):
                label = str(k % len(PHOTOGRAPHS)).encode()
                for extension, data in ("jpg", pool[k % len(pool)]), ("cls", label):
                    member = tarfile.TarInfo(f"{k:06}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        yield file.getbuffer()

    name = f"photographs-{count}-of-{tiles * WIDTH}x{tiles * HEIGHT}"
    return [inputs._file(f"{name}/{k}-of-{files}.tar", partial(archive, k)) for k in range(files)]


def tf_data(paths: list[Path], batch: int, tiles: int) -> dict[str, Contender]:
    """It has no reader for tar, so it gets the JPEGs in memory, and its boxes ready-made."""
    if not importlib.util.find_spec("tensorflow"):
        return {}
    tf: Any = importlib.import_module("tensorflow")
    data, rng = fl.load(paths, fields=["jpg", "cls"]), np.random.default_rng(0)
    whole, count = np.array([HEIGHT, WIDTH]) * tiles, len(data["cls"])
    areas = rng.uniform(0.08, 1, (10 * count, 1)) * whole.prod()
    ratios = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), (10 * count, 1)) * [-1, 1])
    sides = np.sqrt(areas * ratios).round()
    sides = sides[(sides <= whole).all(1)][:count]
    boxes = np.hstack([rng.random((count, 2)) * (whole - sides), sides]).astype(np.int32)
    scale, shift = 1 / (255 * np.float32(STD)), -np.float32(MEAN) / np.float32(STD)

    def augmented(jpeg: Any, box: Any, label: Any) -> Pair:
        image = tf.io.decode_and_crop_jpeg(jpeg, box, channels=3, dct_method="INTEGER_FAST")
        image = tf.image.random_flip_left_right(tf.image.resize(image, [SIZE, SIZE]))
        return image * scale + shift, label

    records = tf.data.Dataset.from_tensor_slices((data["jpg"].tolist(), boxes, data["cls"]))
    batches = records.map(augmented, tf.data.AUTOTUNE, deterministic=False).batch(batch)
    return {"tf.data, from memory, not antialiased": partial(iter, batches.prefetch(2))}


def pairs(batches: fl.Batches) -> Iterator[Pair]:
    return (tuple(batch.values()) for batch in batches)


@pytest.mark.parametrize(
    ("kind", "tiles", "steps", "batch", "target"),
    [("ImageNet-sized", 1, 6, 64, 2.3), ("3-megapixel", 4, 4, 12, 1.5)],
    ids=["imagenet", "3-megapixel"],
)
def test_jpegs_from_tar(
    contest: Contest,
    inputs: Inputs,
    start_peer: Callable[..., Contender],
    kind: str,
    tiles: int,
    steps: int,
    batch: int,
    target: float,
) -> None:
    count = batch * min(steps, inputs.size(steps))
    paths = shards(inputs, count, tiles)
    augment = fl.Image(SIZE, crop="random-resized", flip=True, convert=NORMALISE)
    with fl.open(paths, fields=["jpg", "cls"], convert={"jpg": augment}) as dataset:
        contest.compare(
            f"{count} {kind} JPEGs from tar, random-resized to 224, float32",
            partial(pairs, dataset.batches(batch, shuffle=True)),
            {"DALI on the CPU": start_peer("dali", paths, count, batch)},
            also={"webdataset with torchvision": start_peer("webdataset", paths, count, batch)}
            | tf_data(paths, batch, tiles),
            target=target,
            view=summarised,
            # Each contender draws its own boxes, and a photograph's mean colour varies with them.
            tolerance=3 / np.sqrt(count * tiles),
        )


def test_cifar_pad_crop_and_flip(
    contest: Contest, inputs: Inputs, start_peer: Callable[..., Contender]
) -> None:
    paths, batch = inputs.cifar()[:2], 256
    augment = fl.Image(32, crop="random", pad=4, flip=True, convert=NORMALISE)
    convert: dict[str, Any] = {"image": augment, "label": "int64"}
    with fl.open(paths, fields=["image", "label"], convert=convert) as dataset:
        contest.compare(
            f"CIFAR's pad, crop and flip, {len(dataset):,} images to float32",
            partial(pairs, dataset.batches(batch, shuffle=True)),
            {"torchvision v2 in a DataLoader": start_peer("cifar", paths, len(dataset), batch)},
            target=25,
            view=summarised,
            # Leaving the padding out would move each mean by 0.3.
            tolerance=3 / np.sqrt(len(dataset)),
        )
