"""Compressed files, small files and the utilities, where fastload must be at least level."""

import gzip
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pytest

import fastload as fl
from contest import Contest
from example_schemas import varint
from inputs import FASHION_MNIST, Inputs
from numpy_peers import fresh_floor


def test_mnist_gz(contest: Contest, inputs: Inputs) -> None:
    idx2numpy, igzip = pytest.importorskip("idx2numpy"), pytest.importorskip("isal.igzip")
    path = inputs.mnist_gz()

    def peer(module: Any) -> Any:
        with module.open(path) as file:
            return idx2numpy.convert_from_file(file)

    contest.compare(
        f"{'Fashion-MNIST' if path == FASHION_MNIST else 'Generated IDX'} .gz, 60,000 images",
        partial(fl.load, path),
        {"idx2numpy over gzip": partial(peer, gzip)},
        also={"idx2numpy over isal": partial(peer, igzip)},
        target=1,
        floor=fresh_floor,
    )


@pytest.mark.parametrize("compressed", [False, True], ids=["stored", "compressed"])
def test_npz(contest: Contest, inputs: Inputs, compressed: bool) -> None:
    path = inputs.npz(compressed)

    def peer() -> dict[str, Any]:
        with np.load(path) as archive:
            return dict(archive)

    workload = "npz, 45 MiB, compressed" if compressed else "npz, 180 MiB, stored"
    contest.compare(
        workload, partial(fl.load, path), {"np.load": peer}, target=1, floor=fresh_floor
    )


def test_npy_many_files(contest: Contest, inputs: Inputs) -> None:
    paths = [inputs.npy((32, 32, 3), i=i) for i in range(inputs.size(1000))]
    contest.compare(
        "1,000 npy files of 12 KiB",
        lambda: fl.load(paths).reshape(len(paths), -1, 32, 3),
        {"np.stack of np.load": lambda: np.stack([np.load(path) for path in paths])},
        target=2.5,
        floor=fresh_floor,
    )


def test_npy_tiny(contest: Contest, inputs: Inputs) -> None:
    """One call is too short to time, so the table's milliseconds are microseconds a call."""
    paths = [str(inputs.npy((16, 16)))] * inputs.size(1000)
    peers = {"np.load": lambda: map(np.load, paths)}
    contest.compare("One npy of 1 KiB, 1,000 times", lambda: map(fl.load, paths), peers, target=1)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_assert_all(contest: Contest, inputs: Inputs, dtype: str) -> None:
    array = np.ones(inputs.size(2**26), dtype)

    def ours() -> bool:
        fl.assert_all(array)
        return True

    contest.compare(f"assert_all, 64 Mi {dtype}", ours, {"np.all": array.all}, target=1)


def test_tf_string_decode(contest: Contest, inputs: Inputs) -> None:
    rng, count = np.random.default_rng(0), inputs.size(200_000)
    text = rng.bytes(200)
    elements = [varint(n) + text[:n] for n in rng.integers(200, size=count).tolist()]
    offsets = np.fromiter(accumulate(map(len, elements), initial=0), np.uint64, count)
    buffer = offsets.tobytes() + b"".join(elements)

    def loop() -> list[bytes]:
        strings = []
        for at in (np.frombuffer(buffer, np.uint64, count) + 8 * count).tolist():
            length = shift = 0
            while (byte := buffer[at]) >= 128:
                length, shift, at = length | (byte & 127) << shift, shift + 7, at + 1
            strings.append(buffer[at + 1 : at + 1 + (length | byte << shift)])
        return strings

    ours = partial(fl.tf_string.decode, buffer, count)
    contest.compare("tf_string.decode, 200,000 strings", ours, {"a Python loop": loop}, target=1)
