"""The fastest plain numpy for fixed-size records, on one thread or two, and the memory floor."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inputs import CIFAR, FVECS, MEAN, RSV, STD

Array = NDArray[Any]

# (x / 255 - mean) / std as one multiplication and one addition.
SCALE = (1 / (255 * np.array(STD))).astype(np.float32)
SHIFT = (-np.array(MEAN) / STD).astype(np.float32)


def split(work: Callable[[slice], object], count: int, threads: int) -> None:
    """Calls `work` on one run of rows for each thread."""
    runs = [slice(count * i // threads, count * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(work, runs[1:])
        work(runs[0])
        list(others)


def fresh_floor(size: int) -> Callable[[], Array]:
    """What any loader pays for its result: page faults and one write, on two threads."""
    return lambda: _fill(np.empty(size, np.uint8))


def reused_floor(size: int) -> Callable[[], Array]:
    """The same for `out=`, whose pages exist already."""
    return partial(_fill, np.empty(size, np.uint8))


def _fill(array: Array) -> Array:
    split(lambda rows: array[rows].fill(1), len(array), 2)
    return array


def copy(source: Array, threads: int = 1, out: Array | None = None) -> Array:
    result = np.empty(source.shape, source.dtype) if out is None else out
    split(lambda rows: np.copyto(result[rows], source[rows]), len(source), threads)
    return result


def copy_tiles(source: Array, out: Array | None = None, tile: int = 256) -> Array:
    """A transposing copy that stays in the cache: several times faster than a plain one."""
    result = np.empty(source.shape, source.dtype) if out is None else out
    width = min(tile, source.shape[1])
    height = tile * tile // width
    for i in range(0, source.shape[0], height):
        for j in range(0, source.shape[1], width):
            result[i : i + height, j : j + width] = source[i : i + height, j : j + width]
    return result


def mapped(path: Path) -> Array:
    return np.asarray(np.load(path, mmap_mode="r"))  # The subclass slows every slice.


def cifar(paths: Sequence[Path], scaled: bool = False, threads: int = 1) -> dict[str, Array]:
    files = [np.memmap(path, CIFAR, "r") for path in paths]
    count = sum(map(len, files))
    image = np.empty((count, 3, 32, 32), np.float32 if scaled else np.uint8)
    label = np.empty(count, np.uint8)

    def work(file: Array, start: int, rows: slice) -> None:
        to = slice(start + rows.start, start + rows.stop)
        if scaled:  # A Python 255 would make numpy divide in float64.
            np.divide(file["image"][rows], np.float32(255), out=image[to])
        else:
            image[to] = file["image"][rows]
        label[to] = file["label"][rows]

    start = 0
    for file in files:
        split(partial(work, file, start), len(file), threads)
        start += len(file)
    return {"image": image, "label": label}


def rsv(path: Path, threads: int = 1) -> dict[str, Array]:
    records = np.memmap(path, RSV, "r", offset=4)
    columns = {name: np.empty(len(records), RSV[name]) for name in ("image", "label")}

    def work(rows: slice) -> None:
        if (records["length"][rows] != 785).any():
            raise ValueError(f"{path}: a record has the wrong length")
        for name, column in columns.items():
            column[rows] = records[name][rows]

    split(work, len(records), threads)
    return columns


def fvecs(path: Path, threads: int = 1) -> Array:
    return copy(np.memmap(path, FVECS, "r")["values"], threads)


def fields(path: Path, dtype: np.dtype[Any], threads: int = 1) -> dict[str, Array]:
    records = np.memmap(path, dtype, "r")
    return {name: copy(records[name], threads) for name in dtype.names or ()}


def normalise_last_axis(path: Path, threads: int = 1) -> Array:
    """Flat rows spare numpy inner loops of length 3, and runs of 32 keep both steps in cache."""
    images = mapped(path)
    source = images.reshape(len(images), -1)
    result = np.empty(source.shape, np.float32)
    scale, shift = (np.resize(channels, source.shape[1]) for channels in (SCALE, SHIFT))

    def work(rows: slice) -> None:
        for start in range(rows.start, rows.stop, 32):
            run = slice(start, min(start + 32, rows.stop))
            np.multiply(source[run], scale, out=result[run])
            result[run] += shift

    split(work, len(source), threads)
    return result.reshape(images.shape)
