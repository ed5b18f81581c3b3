"""Brings the results of different libraries to one form, so that they can be compared."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Flat = dict[str, NDArray[Any]]


class Padded(NamedTuple):
    """Rows of different lengths, as TensorFlow returns feature lists."""

    rows: Any
    lengths: Any


def flatten(result: Any, name: str = "") -> Flat:
    """Plain arrays by name. Ragged rows become values and lengths, and batches are joined."""
    if isinstance(result, dict):
        parts = (flatten(value, f"{name}/{key}") for key, value in result.items())
        return {key: array for part in parts for key, array in part.items()}
    if isinstance(result, Iterator):
        batches = [flatten(batch, name) for batch in result]
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    if hasattr(result, "offsets"):
        return _ragged(name, result.values, np.diff(result.offsets))
    if hasattr(result, "row_splits"):
        return _ragged(name, result.values, np.diff(result.row_splits))
    if isinstance(result, Padded):
        rows, lengths = map(np.asarray, result)
        return _ragged(name, rows[np.arange(rows.shape[1]) < lengths[:, None]], lengths)
    if not isinstance(result, list):
        result = np.asarray(result)
        if result.dtype != object:
            return {name: result}
    lengths = np.array([len(row) for row in result], np.int64)
    if isinstance(result[0], bytes):
        return _ragged(name, np.frombuffer(b"".join(result), np.uint8), lengths)
    return _ragged(name, np.concatenate(result), lengths)


def in_any_order(batches: Iterator[Any]) -> NDArray[np.uint64]:
    """A hash of each record, over all its fields, sorted."""
    flat, hashes = flatten(batches), np.zeros(1, np.uint64)
    for key in sorted(flat):
        numbers = flat[key].view(f"u{flat[key].itemsize}").reshape(len(flat[key]), -1)
        sums = numbers.sum(1, np.uint64) + 3 * numbers[:, 0].astype(np.uint64)
        if key.endswith(".values"):
            ends = flat[key.removesuffix("values") + "lengths"].cumsum()
            sums = np.diff(sums.cumsum()[ends - 1], prepend=np.uint64(0))
        hashes = hashes * np.uint64(1_000_003) + sums
    return np.sort(hashes)


def _ragged(name: str, values: Any, lengths: NDArray[Any]) -> Flat:
    return flatten(values, f"{name}.values") | {f"{name}.lengths": lengths}


def assert_same(ours: Flat, theirs: Flat, tolerance: float, peer: str) -> None:
    assert ours.keys() == theirs.keys(), f"fastload gave {list(ours)}, {peer} {list(theirs)}"
    for key, a in ours.items():
        b = theirs[key]
        where = f"result{key} of fastload and {peer}"
        assert (a.dtype, a.shape) == (b.dtype, b.shape), (
            f"{where}: {a.dtype}{a.shape} and {b.dtype}{b.shape}"
        )
        same = np.abs(a - b).max() <= tolerance if tolerance else np.array_equal(a, b)
        assert same, f"{where}: values differ"
