"""Writes files in CIFAR-10's layout, then loads them with fastload and with plain numpy."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import fastload as fl

FILES, RECORDS, RECORD_BYTES = 5, 10_000, 1 + 3 * 32 * 32
MEGABYTES = FILES * RECORDS * RECORD_BYTES / 1e6

Columns = dict[str, Any]


def write_files(folder: Path) -> list[Path]:
    """Each record is a label byte and three 32x32 planes."""
    rng = np.random.default_rng(0)
    paths = [folder / f"data_batch_{i + 1}.bin" for i in range(FILES)]
    for path in paths:
        records = rng.integers(0, 256, (RECORDS, RECORD_BYTES), np.uint8)
        records[:, 0] %= 10
        records.tofile(path)
    return paths


def load_with_numpy(paths: list[Path], scaled: bool) -> Columns:
    """numpy's fastest way: map each file and copy it once, straight into the result."""
    image = np.empty((FILES, RECORDS, 3 * 32 * 32), np.float32 if scaled else np.uint8)
    label = np.empty((FILES, RECORDS), np.uint8)
    for i, path in enumerate(paths):
        records = np.memmap(path, np.uint8, "r", shape=(RECORDS, RECORD_BYTES))
        label[i] = records[:, 0]
        if scaled:
            np.divide(records[:, 1:], np.float32(255), out=image[i])
        else:
            image[i] = records[:, 1:]
    return {"image": image.reshape(-1, 3, 32, 32), "label": label.reshape(-1)}


def seconds(load: Callable[[], Columns]) -> float:
    start = time.perf_counter()
    _result = load()  # FetchedSpans, so that freeing it is not timed.
    return time.perf_counter() - start


def compare(title: str, ours: Callable[[], Columns], theirs: Callable[[], Columns]) -> None:
    data, expected = ours(), theirs()
    print(f"\n{title}")
    for name, column in expected.items():
        if data[name].dtype != column.dtype or not np.array_equal(data[name], column):
            raise SystemExit(f"{name} differs from numpy's result")
        print(f"  {name:9}{data[name].shape} {data[name].dtype}, equal to numpy's")
    del data, expected, column

    rounds = [(seconds(ours), seconds(theirs)) for _ in range(5)]
    fastload_time, numpy_time = map(median, zip(*rounds, strict=True))
    for name, taken in ("fastload", fastload_time), ("numpy", numpy_time):
        print(f"  {name:9}{taken * 1e3:4.0f} ms {MEGABYTES / taken:7,.0f} MB/s of input")
    print(f"  fastload runs at {numpy_time / fastload_time:.1f}x numpy's speed")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(Path(folder))
        print(f"Wrote {FILES} files in CIFAR-10's layout, {MEGABYTES:.0f} MB in all.")
        pattern = f"{folder}/data_batch_*.bin"
        compare(
            "As stored",
            lambda: fl.load(pattern),
            partial(load_with_numpy, paths, scaled=False),
        )
        compare(
            "As float32, divided by 255",
            lambda: fl.load(pattern, convert={"image": fl.Convert("float32", divide=255)}),
            partial(load_with_numpy, paths, scaled=True),
        )


if __name__ == "__main__":
    main()
