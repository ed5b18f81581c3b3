"""Shuffled, augmented batches from Parquet and tar: timed, interrupted, resumed and drawn.

Usage: demo.py [PICTURE]    It draws its own photographs, so nothing is downloaded.
"""

import io
import json
import random
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pyarrow as pa
import pyarrow.parquet as pq

import fastload as fl

SHARDS, PER_SHARD, BATCH, SIZE = 4, 256, 32, 224
SIDES = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 64}


def photograph(label: int, rng: np.random.Generator) -> bytes:
    """A shape on a grainy background, as a JPEG of ImageNet's usual size."""
    sky = PIL.Image.fromarray(rng.integers(90, 230, (3, 4, 3), np.uint8)).resize((500, 375))
    centre = (*rng.integers(170, 230, 2).tolist(), int(rng.integers(90, 150)))
    colour = tuple(rng.integers(0, 256, 3).tolist())
    sides = list(SIDES.values())[label]
    PIL.ImageDraw.Draw(sky).regular_polygon(centre, sides, int(rng.integers(90)), colour, "black")
    grainy = np.asarray(sky) // 16 * 15 + rng.integers(0, 30, (375, 500, 1), np.uint8)
    PIL.Image.fromarray(grainy).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def write_shards(folder: Path) -> None:
    """The same records twice: as the Hugging Face Hub ships images, and as WebDataset does."""
    rng = np.random.default_rng(0)
    labels = np.arange(PER_SHARD) % len(SIDES)
    jpegs = [photograph(label, rng) for label in labels]
    for k in range(SHARDS):
        table = pa.table({"jpg": [{"bytes": each, "path": ""} for each in jpegs], "cls": labels})
        pq.write_table(table, folder / f"train-{k:05}-of-{SHARDS:05}.parquet", row_group_size=100)
        fl.save(folder / f"train-{k}.tar", {"jpg": jpegs, "cls": labels})


def plain_jpegs(path: Path) -> Iterator[bytes]:
    if path.suffix == ".parquet":
        yield from (image["bytes"] for image in pq.read_table(path)["jpg"].to_pylist())
        return
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".jpg") and (file := archive.extractfile(member)):
                yield file.read()


def plain_crop(jpeg: bytes) -> Any:
    image = PIL.Image.open(io.BytesIO(jpeg))
    width, height = (side * random.uniform(0.08, 1) ** 0.5 for side in image.size)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, left + width, top + height)
    pixels = np.asarray(image.resize((SIZE, SIZE), PIL.Image.Resampling.BILINEAR, box))
    return pixels[:, :: random.choice([1, -1])].transpose(2, 0, 1)


def plain_batches(paths: list[Path]) -> Iterator[Any]:
    """What a first script does: one thread, and a shuffle only within each shard."""
    for path in paths:
        jpegs = list(plain_jpegs(path))
        random.shuffle(jpegs)
        for start in range(0, len(jpegs), BATCH):
            yield np.stack([plain_crop(jpeg) for jpeg in jpegs[start : start + BATCH]])


def images_per_second(batches: Iterable[Any]) -> float:
    start = time.perf_counter()
    count = sum(len(images) for images in batches)
    assert count == SHARDS * PER_SHARD
    return count / (time.perf_counter() - start)


def race(folder: Path, pattern: str) -> None:
    crop = fl.Image(SIZE, crop="random-resized", flip=True)
    ds = fl.open(folder / pattern, fields="jpg", convert=crop, cache_dir=folder / "cache")
    ours = images_per_second(ds.batches(BATCH, shuffle=True))
    plain = images_per_second(plain_batches(sorted(folder.glob(pattern))))
    speeds = f"{ours:7,.0f} with fastload,{plain:6,.0f} with a plain reader"
    print(f"  {pattern:16}{speeds}: {ours / plain:.1f}x")


def interrupt_and_resume(folder: Path) -> Any:
    """Return the first batch after the interruption."""
    augment = fl.Image(
        112, crop="random-resized", scale=(0.4, 1), flip=True, ops=[fl.ops.RandAugment()]
    )

    def job() -> fl.Batches:
        ds = fl.open(folder / "*.parquet", convert={"jpg": augment}, cache_dir=folder / "cache")
        return ds.batches(BATCH, shuffle=True)

    unbroken, first, second = list(job()), job(), job()
    before = list(islice(first, 10))
    checkpoint = json.dumps(first.state_dict())
    print(
        f"\nInterrupted after {len(before)} batches. The state is {len(checkpoint)} bytes of JSON."
    )
    second.load_state_dict(json.loads(checkpoint))
    after = list(second)
    for batch, expected in zip(before + after, unbroken, strict=True):
        if not np.array_equal(batch["jpg"], expected["jpg"]):
            raise SystemExit("the resumed run differs from an unbroken one")
    print(f"Resumed for {len(after)} more, with the pixels of an unbroken run.")
    return after[0]["jpg"]


def draw(images: Any, path: Path) -> None:
    rows = images.reshape(-1, 8, *images.shape[1:]).transpose(0, 3, 1, 4, 2)
    PIL.Image.fromarray(rows.reshape(len(rows) * images.shape[2], -1, 3)).save(path)
    print(f"\nA picture of the next batch is in {path}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shards(folder)
        print(f"Wrote {SHARDS * PER_SHARD:,} JPEGs of 500 x 375, as Parquet and as tar.")
        print(f"\nImages a second, shuffled, cropped to {SIZE} and flipped")
        race(folder, "train-*.parquet")
        race(folder, "train-*.tar")
        images = interrupt_and_resume(folder)
    if len(sys.argv) > 1:
        draw(images, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
