"""Epochs, ranks, transforms and prefetching."""

import gzip
import threading

import numpy as np
import pytest
from tfrecords import as_lists, flipped, numbered_columns, write_shards

import fastload as fl

SHUFFLES = [False, True, "blocks"]


def counting(length):
    return fl.open(np.arange(length))


def epoch(batches):
    return [batch.tolist() for batch in batches]


def joined(lists):
    return [item for items in lists for item in items]


def all_ranks(ds, batch_size, world_size, drop_last=False, **options):
    options |= {"world_size": world_size, "drop_last": drop_last}
    return [epoch(ds.batches(batch_size, rank=rank, **options)) for rank in range(world_size)]


@pytest.mark.parametrize(
    ("length", "drop_last", "expected"),
    [
        (5, None, [[0, 1], [2, 3], [4]]),
        (5, False, [[0, 1], [2, 3], [4]]),
        (5, True, [[0, 1], [2, 3]]),
        (4, True, [[0, 1], [2, 3]]),
        (1, True, []),
        (0, None, []),
    ],
)
def test_batches_come_in_order_and_len_counts_them(length, drop_last, expected):
    batches = counting(length).batches(2, drop_last=drop_last)
    assert (epoch(batches), len(batches)) == (expected, len(expected))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("prefetch", [0, 3])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_epoch_delivers_each_record_once_with_its_own_columns(tmp_path, shuffle, prefetch, pack):
    paths = write_shards(tmp_path, [50, 0, 30, 17])
    for path in paths:
        path.write_bytes(pack(path.read_bytes()))
    with fl.open(paths) as ds:
        batches = [as_lists(batch) for batch in ds.batches(8, shuffle=shuffle, prefetch=prefetch)]
    assert batches == [numbered_columns(batch["id"]) for batch in batches]
    assert [len(batch["id"]) for batch in batches] == [8] * 12 + [1]
    ids = joined(batch["id"] for batch in batches)
    assert (sorted(ids) if shuffle else ids) == list(range(97))


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_epochs_differ_and_the_same_seed_reproduces_them(shuffle):
    first, same, other = (counting(99).batches(8, shuffle=shuffle, seed=s) for s in (1, 1, 2))
    epochs = [epoch(first), epoch(first)]
    assert epochs[0] != epochs[1]
    assert [epoch(same), epoch(same)] == epochs
    assert epoch(other) not in epochs


def test_delivering_the_last_batch_advances_the_epoch():
    batches = counting(6).batches(2)
    assert [batches.epoch for _ in batches] == [0, 0, 1]
    assert batches.epoch == 1


def test_set_epoch_jumps_to_the_start_of_that_epoch():
    reference, batches = (counting(50).batches(5, shuffle=True) for _ in range(2))
    epochs = [epoch(reference) for _ in range(3)]
    next(iter(batches))
    for number in (2, 0):
        batches.set_epoch(number)
        assert epoch(batches) == epochs[number]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("sizes", [[50], [50, 30, 17, 23]], ids=str)
def test_ranks_take_equal_steps_and_disjoint_records(tmp_path, sizes, shuffle):
    with fl.open(write_shards(tmp_path, sizes), fields="id") as ds:
        left, right = all_ranks(ds, 8, 2, shuffle=shuffle)
    assert len(left) == len(right) == -(-sum(sizes) // 16)
    assert sorted(joined(left + right)) == list(range(sum(sizes)))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_eleven_records_on_four_ranks_count_as_eleven(batch_size, shuffle):
    ranks = all_ranks(counting(11), batch_size, 4, shuffle=shuffle)
    assert sorted(joined(joined(ranks))) == list(range(11))
    last_sizes = [len(steps[-1]) for steps in ranks]
    assert max(last_sizes) - min(last_sizes) == 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_split_each_step_of_one_order(shuffle):
    steps = zip(*all_ranks(counting(41), 4, 3, shuffle=shuffle), strict=True)
    assert [joined(step) for step in steps] == epoch(counting(41).batches(12, shuffle=shuffle))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_drop_last_leaves_only_full_steps(shuffle):
    ranks = all_ranks(counting(47), 4, 3, drop_last=True, shuffle=shuffle)
    assert np.shape(ranks) == (3, 3, 4)
    assert len(np.unique(ranks)) == 36


def test_empty_batch_has_every_column(tmp_path):
    with fl.open(write_shards(tmp_path, [1])) as ds:
        loaders = [ds.batches(4, rank=rank, world_size=2, drop_last=False) for rank in (0, 1)]
        empty, _ = sorted(joined(loaders), key=lambda batch: len(batch["id"]))
    assert as_lists(empty) == numbered_columns([])
    assert (empty["id"].dtype, type(empty["name"])) == (np.int64, fl.Strings)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"world_size": 2}, "drop_last"),
        ({"world_size": 0}, "world_size"),
        ({"rank": 2, "world_size": 2, "drop_last": True}, "rank"),
        ({"rank": -1}, "rank"),
        ({"shuffle": "random"}, "shuffle"),
        ({"prefetch": -1}, "prefetch"),
    ],
)
def test_bad_option_is_refused_at_once(options, word):
    with pytest.raises(ValueError, match=word):
        counting(10).batches(**{"batch_size": 2, **options})


def test_rng_is_fixed_by_seed_epoch_and_the_position_of_the_first_record():
    def draws(batch_size, **options):
        options |= {"shuffle": True, "drop_last": False}
        return counting(16).batches(batch_size, transform=lambda _, rng: rng.random(), **options)

    batches = draws(4)
    first = list(batches)
    assert list(draws(4, prefetch=0)) == first
    assert list(draws(8)) == first[::2]
    assert list(draws(4, rank=1, world_size=2)) == first[1::2]
    assert len({*first, *batches, *draws(4, seed=1)}) == 12


@pytest.mark.parametrize("prefetch", [0, 2])
def test_transform_runs_on_prefetch_threads_after_the_first_batch(prefetch):
    def transform(batch, rng):
        return threading.current_thread().name.startswith("fastload"), (batch * 2).tolist()

    batches = counting(4).batches(2, transform=transform, prefetch=prefetch)
    assert list(batches) == [(False, [0, 2]), (prefetch > 0, [4, 6])]


@pytest.mark.parametrize("prefetch", [0, 4])
def test_workers_error_reaches_the_consumer_in_order(prefetch):
    def transform(batch, rng):
        if batch[0] >= 3:
            raise KeyError(f"record {batch[0]}")
        return batch

    steps = iter(counting(10).batches(1, transform=transform, prefetch=prefetch))
    assert [next(steps).item() for _ in range(3)] == [0, 1, 2]
    with pytest.raises(KeyError, match="record 3"):
        next(steps)


def test_batches_before_a_damaged_record_are_delivered(tmp_path):
    (path,) = write_shards(tmp_path, [20])
    path.write_bytes(flipped(path.read_bytes(), path.read_bytes().index(b"r11")))
    with fl.open(path, format=fl.Example({"id": fl.Feature("int64")}), fields="id") as ds:
        steps = iter(ds.batches(5))
        assert [*next(steps), *next(steps)] == list(range(10))
        with pytest.raises(fl.FormatError) as caught:
            next(steps)
    assert caught.value.record == 11
