"""The quality of the shuffle.

Every order here is fixed by its seed, so nothing is flaky. The limits are about five standard
deviations wide: a fair shuffle passes, and a weak keyed permutation misses them by far.
"""

import math
from collections import Counter

import numpy as np
import pytest
from tfrecords import write_shards

import fastload as fl
from fastload._core.options import SMALL_JOB


def order(length, seed=0, epoch=0):
    batches = fl.open(np.arange(length)).batches(length, shuffle=True, seed=seed, prefetch=0)
    batches.set_epoch(epoch)
    return next(iter(batches))


def orders(length, count, vary):
    return np.array([order(length, **{vary: key}) for key in range(count)])


def assert_uniform(counts):
    counts = np.ravel(counts)
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert chi_square < counts.size + 5 * math.sqrt(2 * counts.size) + 5


@pytest.mark.parametrize("length", [1, 2, 3, 15, 16, 17, 255, 256, 257, 1000, 65_537])
def test_order_is_a_permutation(length):
    assert np.sort(order(length, seed=length)).tolist() == list(range(length))


def test_order_depends_on_the_length_but_not_on_shards_batches_or_threads(tmp_path):
    with fl.open(write_shards(tmp_path, [50, 30, 17]), fields="id", threads=3) as ds:
        delivered = np.concatenate(list(ds.batches(7, shuffle=True, seed=5)))
    assert delivered.tolist() == order(97, seed=5).tolist()


def test_no_two_pairs_of_seed_and_epoch_share_an_order():
    seeds = [0, 1, 2, 2**32, 2**32 + 1, 2**63]
    assert len({order(50, seed, epoch).tobytes() for seed in seeds for epoch in range(4)}) == 24


@pytest.mark.parametrize("vary", ["seed", "epoch"])
@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_every_order_of_a_tiny_dataset_is_equally_likely(length, vary):
    possible = math.factorial(length)
    counts = Counter(map(tuple, orders(length, max(600, 20 * possible), vary)))
    assert len(counts) == possible
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize(("length", "vary"), [(7, "seed"), (16, "epoch"), (33, "seed")])
def test_any_record_may_take_any_position_and_follow_any_other(length, vary):
    samples = orders(length, 1500, vary)
    assert_uniform([np.bincount(position, minlength=length) for position in samples.T])
    pairs = np.bincount((samples[:, :-1] * length + samples[:, 1:]).ravel(), minlength=length**2)
    assert_uniform(pairs.reshape(length, length)[~np.eye(length, dtype=bool)])


@pytest.mark.parametrize("length", [50_000, 65_536, 100_003])
def test_large_order_shows_no_pattern(length):
    first = order(length)
    others = [np.arange(length), order(length, epoch=1), order(length, seed=1)]
    for other in others + [np.roll(first, lag) for lag in (1, 2, 256)]:
        assert_uniform(np.histogram2d(first, other, bins=16)[0])
        assert_uniform(np.histogram2d(first % 16, other % 16, bins=16)[0])


def test_block_shuffle_mixes_distant_runs_into_each_batch(tmp_path):
    count = 16_384
    rows = np.zeros((count, 1024), "int32")  # 64 MiB
    rows[:, 0] = np.arange(count)
    np.save(tmp_path / "rows.npy", rows)
    with fl.open(tmp_path / "rows.npy") as ds:
        ids = np.array([batch[:, 0].copy() for batch in ds.batches(64, shuffle="blocks")])
    assert np.sort(ids, axis=None).tolist() == list(range(count))
    assert (np.diff(ids) == 1).mean() < 0.1
    assert np.median(np.ptp(ids, axis=1)) > count / 8


@pytest.mark.parametrize("prefetch", [0, 2])
def test_runs_that_several_threads_read_arrive_whole(tmp_path, prefetch):
    """Each window is large enough to be shared out, and some runs cross from file to file."""
    rows = np.arange(5000 * 1024, dtype="<i4").reshape(5000, 1024)
    for k, part in enumerate(np.array_split(rows, 3)):
        np.save(tmp_path / f"{k}.npy", part)
    batches = fl.open(tmp_path / "*.npy").batches(100, shuffle="blocks", prefetch=prefetch)
    assert batches.state_dict()["run_length"] * 16 * rows[0].nbytes > SMALL_JOB
    got = np.concatenate(list(batches))
    np.testing.assert_array_equal(got[got[:, 0].argsort()], rows)
