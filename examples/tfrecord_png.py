"""Read TFRecord shards of PNG images, and decode them on the prefetch threads. Needs Pillow."""

import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import fastload as fl

SCHEMA = fl.Example({"image/encoded": fl.Feature(bytes), "image/class/label": fl.Feature("int64")})


def encode(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()


def write_shards(folder: Path, images: np.ndarray) -> None:
    """An image's label is its number, so that the result can be checked."""
    for shard, labels in enumerate(np.array_split(np.arange(len(images)), 4)):
        columns = {
            "image/encoded": [encode(images[i]) for i in labels],
            "image/class/label": labels,
        }
        fl.save(folder / f"train-{shard:05}-of-00004.tfrecord", columns)


def decode(batch: dict[str, Any], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A transform gets a whole batch, and a generator for any random augmentation."""
    images = [np.asarray(Image.open(io.BytesIO(png))) for png in batch["image/encoded"]]
    return np.stack(images), batch["image/class/label"]


def main() -> None:
    originals = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), "uint8")
    seen: list[int] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shards(folder, originals)
        # Without cache_dir, the shards' indexes would outlive them in your user cache.
        with fl.open(folder / "train-*.tfrecord", format=SCHEMA, cache_dir=folder / "cache") as ds:
            for images, labels in ds.batches(16, shuffle=True, transform=decode):
                assert np.array_equal(images, originals[labels])
                seen += labels.tolist()
                print(f"batch of {images.shape} {images.dtype}")

    assert sorted(seen) == list(range(len(originals)))
    print(f"decoded {len(seen)} images, each once and equal to its original")


if __name__ == "__main__":
    main()
