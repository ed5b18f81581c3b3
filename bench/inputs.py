"""Input files: seeded, written without fastload, and kept between runs.

A file's name holds its parameters. After changing a generator, delete the folder.
"""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from example_schemas import SCHEMAS, framed_records

CIFAR = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])
RSV = np.dtype([("length", "<i4"), ("image", "u1", 784), ("label", "u1")])
FVECS = np.dtype([("d", "<i4"), ("values", "<f4", 128)])
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")


@dataclass(frozen=True)
class Inputs:
    """Methods take full sizes, which quick mode divides by `shrink`."""

    folder: Path
    shrink: int = 1

    def size(self, full: int) -> int:
        return max(2, full // self.shrink)

    def cifar(self) -> list[Path]:
        def records(rng: Generator) -> Iterable[Any]:
            data = _random_records(rng, CIFAR, self.size(10_000))
            data["label"] %= 10
            yield data

        return [self._file(f"cifar/data_batch_{i}.bin", records) for i in range(1, 6)]

    def rsv(self) -> Path:
        def records(rng: Generator) -> Iterable[Any]:
            data = _random_records(rng, RSV, self.size(300_000))
            data["length"] = 785
            data["label"] %= 10
            return struct.pack("<i", len(data)), data

        return self._file("images.rsv", records)

    def fvecs(self) -> Path:
        def records(rng: Generator) -> Iterable[Any]:
            data = np.empty(self.size(500_000), FVECS)
            data["d"], data["values"] = 128, rng.random((len(data), 128), np.float32)
            yield data

        return self._file("base.fvecs", records)

    def noise(self, size: int) -> Path:
        """Random bytes, which any layout of integers can describe."""
        size = self.size(size // 2**20) * 2**20
        return self._file(f"noise-{size}.bin", lambda rng: [rng.bytes(size)])

    def npy(self, shape: tuple[int, ...], dtype: str = "f4", order: str = "C", i: int = 0) -> Path:
        def array(rng: Generator) -> Iterable[Any]:
            rows = self.size(shape[0])
            data = rng.integers(0, 256, (rows, *shape[1:]), np.uint8).astype(dtype)
            np.save(file := io.BytesIO(), np.asfortranarray(data) if order == "F" else data)
            yield file.getbuffer()

        return self._file(f"npy/{'x'.join(map(str, shape))}-{dtype}-{order}-{i}.npy", array)

    def npz(self, compressed: bool) -> Path:
        def archive(rng: Generator) -> Iterable[Any]:
            images = _sparse_images(rng, self.size(60_000))
            labels = rng.integers(0, 10, len(images))
            if compressed:
                np.savez_compressed(file := io.BytesIO(), image=images, label=labels)
            else:
                np.savez(file := io.BytesIO(), image=images.astype(np.float32), label=labels)
            yield file.getbuffer()

        return self._file("compressed.npz" if compressed else "stored.npz", archive)

    def mnist_gz(self) -> Path:
        def images(rng: Generator) -> Iterable[Any]:
            data = _sparse_images(rng, self.size(60_000))
            yield gzip.compress(struct.pack(">4I", 0x803, *data.shape) + data.tobytes(), 6, mtime=0)

        if self.shrink == 1 and FASHION_MNIST.exists():
            return FASHION_MNIST
        return self._file("generated-images-idx3-ubyte.gz", images)

    def tfrecords(self, schema: str, shards: int = 1, gzipped: bool = False) -> list[Path]:
        shards = min(shards, max(4, self.size(shards)))
        count = self.size(SCHEMAS[schema].count) // shards

        def records(rng: Generator) -> Iterable[Any]:
            # Encoding every record in Python would take minutes, so they are drawn from a pool,
            # which is too large for a branch predictor to learn.
            pool = framed_records(schema, self.size(20_000))
            data = b"".join([pool[i] for i in rng.integers(len(pool), size=count)])
            yield gzip.compress(data, 6, mtime=0) if gzipped else data

        suffix = ".tfrecord.gz" if gzipped else ".tfrecord"
        return [self._file(f"{schema}/{i}-of-{shards}{suffix}", records) for i in range(shards)]

    def repeated(self, paths: list[Path], times: int) -> Path:
        """One file that holds headerless `paths`, `times` over."""
        name = f"{paths[0].parent.name}-x{times}{paths[0].suffix}"
        return self._file(name, lambda _: [path.read_bytes() for path in paths] * times)

    def _file(self, name: str, chunks: Callable[[Generator], Iterable[Any]]) -> Path:
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.partial")  # An interrupted run leaves no input.
            with partial.open("wb") as file:
                file.writelines(chunks(np.random.default_rng(zlib.crc32(name.encode()))))
            partial.replace(path)
        return path


def _random_records(rng: Generator, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def _sparse_images(rng: Generator, count: int) -> NDArray[np.uint8]:
    """Noise on a black ground, which compresses about as well as Fashion-MNIST."""
    images = np.zeros((count, 28, 28), np.uint8)
    images[:, 4:24, 4:24] = rng.integers(0, 256, (count, 20, 20), np.uint8)
    return images
