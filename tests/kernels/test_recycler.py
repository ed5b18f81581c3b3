"""The memory of results that nothing refers to is used again."""

import tracemalloc

import numpy as np
import pytest

import fastload as fl
from fastload._kernels.memory import Recycler

BYTE = np.dtype("u1")


def address(array):
    return array.ctypes.data


@pytest.mark.parametrize("size", [300_000, 5 << 20])
def test_block_serves_somewhat_smaller_sizes_and_then_its_own_again(size):
    recycler = Recycler(2)
    first = address(recycler.allocate((size,), BYTE))
    others = []
    for wanted in size * 3 // 4, size * 5 // 8, size:
        # These would take the block, had it gone back to the allocator.
        others += [np.empty(each, BYTE) for each in (size, size + (2 << 20))]
        array = recycler.allocate((wanted,), BYTE)
        assert (address(array), len(array)) == (first, wanted)
        del array


def test_arrays_that_are_alive_never_share_memory():
    rng, recycler, alive = np.random.default_rng(0), Recycler(3), {}
    for k in range(200):
        alive[k] = recycler.allocate((int(rng.integers(100_000, 3 << 20)),), BYTE)
        alive[k][:] = k
        if len(alive) > 4:
            mark = rng.choice([*alive])
            assert (alive.pop(mark) == mark).all()


def test_limit_bounds_the_bytes_kept_and_favours_the_latest_size():
    recycler, kept = Recycler(8, 1 << 20), []
    tracemalloc.start()
    try:
        for size in 128 << 10, 384 << 10, 2 << 20, 128 << 10:
            arrays = [recycler.allocate((size,), BYTE) for _ in range(6)]
            del arrays
            kept.append(tracemalloc.get_traced_memory()[0] // (128 << 10))
    finally:
        tracemalloc.stop()
    # Two middling blocks leave room for two small ones, and the largest are never kept.
    assert kept == [6, 2 * 3 + 2, 2 * 3 + 2, 6]


def test_batches_keep_memory_for_each_column_and_no_more():
    data = {f"c{k}": np.zeros((6400, 128), "f4") for k in range(12)}
    data["wide"] = np.zeros((6400, 4096), "u1")
    batch_size = 64 * sum(column[0].nbytes for column in data.values())
    batches = fl.open(data, threads=1).batches(64, prefetch=0)
    tracemalloc.start()
    try:
        assert len(list(batches)) == 100
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 2 <= kept / batch_size < 2.5
