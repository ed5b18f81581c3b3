"""Files of fixed-size records, beside numpy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest

import fastload as fl
import loads
import numpy_peers as peers
from contest import Contenders, Contest
from inputs import Inputs
from machine import MIB
from numpy_peers import fresh_floor, mapped, reused_floor

SQUARE, TALL = (8192, 8192), (2**22, 16)  # 256 MiB of float32 each.

# None is fastload's default, to which the targets apply.
THREADS = pytest.mark.parametrize("threads", [None, 1], ids=["default", "one_thread"])
SHAPES = pytest.mark.parametrize("shape", [SQUARE, TALL], ids=["square", "tall"])


def beside_numpy(
    contest: Contest,
    workload: str,
    ours: Callable[..., Any],
    one_thread: Contenders,
    two_threads: Callable[[], Any],
    target: float | None = None,
    threads: int | None = None,
    **options: Any,
) -> None:
    """numpy as people write it, on one thread, and the same split over two by hand."""
    options.setdefault("floor", fresh_floor)
    if threads:
        ours = partial(ours, threads=threads)
        contest.compare(f"{workload}, threads={threads}", ours, one_thread, **options)
    else:
        also = {"numpy on two threads": two_threads}
        contest.compare(workload, ours, one_thread, target=target, also=also, **options)


@THREADS
def test_cifar_uint8(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    ours, peer = partial(fl.load, inputs.cifar()), partial(peers.cifar, inputs.cifar())
    rivals = {"np.memmap, copied": peer}, partial(peer, threads=2)
    beside_numpy(contest, "CIFAR-10 to uint8", ours, *rivals, 1.25, threads)


@THREADS
def test_cifar_float32(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    ours = partial(fl.load, inputs.cifar(), convert=loads.TO_FLOAT)
    peer = partial(peers.cifar, inputs.cifar(), scaled=True)
    rivals = {"np.divide(memmap, out=)": peer}, partial(peer, threads=2)
    beside_numpy(contest, "CIFAR-10 to float32 / 255", ours, *rivals, 1.7, threads)


@THREADS
def test_rsv(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    ours, peer = partial(fl.load, inputs.rsv()), partial(peers.rsv, inputs.rsv())
    rivals = {"np.memmap, checked, copied": peer}, partial(peer, threads=2)
    beside_numpy(contest, "RSV, 300,000 records", ours, *rivals, 1.15, threads)


@THREADS
def test_fvecs(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    ours, peer = partial(fl.load, inputs.fvecs()), partial(peers.fvecs, inputs.fvecs())
    rivals = {"np.memmap, copied": peer}, partial(peer, threads=2)
    beside_numpy(contest, "fvecs, 500,000 x 128", ours, *rivals, 1.1, threads)


@THREADS
def test_npy_whole(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    path = inputs.npy(SQUARE)
    rivals = {"np.load": partial(np.load, path)}, lambda: peers.copy(mapped(path), 2)
    beside_numpy(contest, "npy, 256 MiB", partial(fl.load, path), *rivals, 1.25, threads)


@THREADS
def test_npy_padded_out(contest: Contest, inputs: Inputs, threads: int | None) -> None:
    path = inputs.npy(SQUARE)
    shape = [n + 2 for n in mapped(path).shape]
    ours, one, two = (np.ones(shape, np.float32)[1:-1, 1:-1] for _ in range(3))
    beside_numpy(
        contest,
        "npy, 256 MiB, into a padded view",
        partial(fl.load, path, out=ours),
        {"assigned from mmap_mode='r'": lambda: peers.copy(mapped(path), 1, one)},
        lambda: peers.copy(mapped(path), 2, two),
        1.1,
        threads,
        floor=reused_floor,
    )


@pytest.mark.parametrize("size", [16, 64, 256, 4096, 65_536, MIB], ids="{}B".format)
def test_record_size(contest: Contest, inputs: Inputs, size: int) -> None:
    path = inputs.noise(128 * MIB)
    dtype = np.dtype([("id", "<u4"), ("data", "u1", (size - 4,))])
    ours, peer = partial(fl.load, path, format=fl.Layout(dtype)), partial(peers.fields, path, dtype)
    rivals = {"np.memmap, copied": peer}, partial(peer, threads=2)
    beside_numpy(contest, f"Layout, 128 MiB of {size:,} B records", ours, *rivals)


@pytest.mark.parametrize("which", ["every second", "a random quarter"], ids=["step", "random"])
def test_some_rows(contest: Contest, inputs: Inputs, which: str) -> None:
    path = inputs.noise(128 * MIB)
    count = path.stat().st_size // 16
    scattered = np.random.default_rng(0).integers(count, size=count // 4)
    rows = slice(None, None, 2) if which == "every second" else scattered

    def peer() -> Any:
        chosen = np.asarray(np.memmap(path, "V16", "r"))[rows]
        return {"data": np.ascontiguousarray(chosen).view("u1").reshape(-1, 16)}

    ours = partial(fl.load, path, format=fl.Layout([("data", "u1", 16)]), rows=rows)
    contest.compare(
        f"Layout, {which} of 8 Mi rows of 16 B",
        ours,
        {"np.memmap, indexed": peer},
        target=None if isinstance(rows, slice) else 1,
    )


@pytest.mark.parametrize("size", [16, 24], ids="{}B".format)
def test_scattered_rows(contest: Contest, inputs: Inputs, size: int) -> None:
    """Both sides keep their file open, as in a training loop."""
    path = inputs.npy((2**22, size // 4))
    table = np.asarray(mapped(path))
    steps = np.random.default_rng(0).integers(len(table), size=(inputs.size(100), 16_384))
    with fl.open(path) as dataset:
        contest.compare(
            f"Scattered rows of {size} B, 100 times 16,384",
            lambda: (dataset[rows] for rows in steps),
            {"np.memmap, indexed": lambda: (table[rows] for rows in steps)},
            also={"np.take of the memmap": lambda: (table.take(rows, 0) for rows in steps)},
            target=1,
        )


def test_bare_tokens(contest: Contest, inputs: Inputs) -> None:
    path = inputs.noise(128 * MIB)
    ours = partial(fl.load, path, format=fl.Layout("<u2"))

    def peer(threads: int = 1) -> Any:
        return peers.copy(np.memmap(path, "<u2", "r"), threads)

    rivals = {"np.memmap, copied": peer, "np.fromfile": partial(np.fromfile, path, "<u2")}
    beside_numpy(contest, "Layout, 128 MiB of bare tokens", ours, rivals, partial(peer, 2))


@SHAPES
def test_fortran_order(contest: Contest, inputs: Inputs, shape: tuple[int, int]) -> None:
    path = inputs.npy(shape, order="F")
    assert fl.load(path).flags.c_contiguous
    contest.compare(
        f"npy in Fortran order, {shape[0]:,} x {shape[1]:,}",
        partial(fl.load, path),
        {"np.memmap, copied in tiles": lambda: peers.copy_tiles(mapped(path))},
        floor=fresh_floor,
    )


@SHAPES
def test_transposed_out(contest: Contest, inputs: Inputs, shape: tuple[int, int]) -> None:
    path = inputs.npy(shape)
    ours, theirs = (np.ones(mapped(path).shape[::-1], np.float32).T for _ in range(2))
    contest.compare(
        f"npy into a transposed view, {shape[0]:,} x {shape[1]:,}",
        partial(fl.load, path, out=ours),
        {"np.memmap, copied in tiles": lambda: peers.copy_tiles(mapped(path), theirs)},
        floor=reused_floor,
    )


def test_channels_last(contest: Contest, inputs: Inputs) -> None:
    path = inputs.npy((25_000, 32, 32, 3), "u1")
    ours = partial(fl.load, path, convert=loads.normalise(axis=2))
    peer = partial(peers.normalise_last_axis, path)
    rivals = {"np.multiply and add, in runs": peer}, partial(peer, threads=2)
    beside_numpy(contest, "25,000 images normalised, channels last", ours, *rivals, tolerance=1e-5)
