"""Jobs for a process of their own: to see their memory alone, or to keep TensorFlow out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fastload as fl
import machine
from contest import Timed, stopwatch
from example_schemas import SCHEMAS


def load_peak(load: Callable[..., Any], out_shape: tuple[int, int] | None) -> tuple[float, float]:
    """MiB that `load` added to the process at its peak, and MiB of the result that it made."""
    options = {}
    if out_shape:
        options["out"] = np.ones([n + 2 for n in out_shape], np.float32)[1:-1, 1:-1]
    baseline = machine.resident_mib()
    result = load(**options)
    return machine.peak_resident_mib() - baseline, 0 if options else _size(result) / machine.MIB


def _size(result: Any) -> int:
    if isinstance(result, dict):
        return sum(map(_size, result.values()))
    if isinstance(result, fl.Ragged):
        return _size(result.values) + result.offsets.nbytes
    return int(result.nbytes)


class Streamed(NamedTuple):
    seconds: float
    peak_mib: float
    digest: int


def digest(batch: dict[str, Any]) -> int:
    """A sum over records, so it ignores their order, that ties each image to its label."""
    ends = batch["image"][:, 0, 0, 0] + 256 * batch["image"][:, -1, -1, -1].astype(np.int64)
    return int(((1 + ends) * (1 + batch["label"])).sum())


def stream(path: Path, format: Any, shuffle: Any) -> Streamed:
    """One epoch from a cold cache. Indexing counts towards the memory, but not the time."""
    with fl.open(path, format=format) as dataset:
        machine.evict(path)
        timed = stopwatch(lambda: sum(map(digest, dataset.batches(256, shuffle=shuffle))))
    return Streamed(timed.seconds, machine.peak_resident_mib(), timed.result)


def tfrecord_package(path: Path, schema: str) -> Timed:
    """Its protobuf names clash with TensorFlow's. It verifies no checksums."""
    from tfrecord.reader import tfrecord_loader

    features = SCHEMAS[schema].features
    kinds = {"float32": "float", "int64": "int", "uint8": "byte"}
    description = {name: kinds[spec.dtype] for name, spec in features.items()}
    timed = stopwatch(lambda: list(tfrecord_loader(str(path), None, description)))

    columns: dict[str, Any] = {}
    for name, spec in features.items():
        rows = [record[name] for record in timed.result]
        if None in spec.shape:
            columns[name] = rows
        else:
            columns[name] = np.frombuffer(b"".join(rows), spec.dtype).reshape(-1, *spec.shape)
    return Timed(timed.seconds, columns)
