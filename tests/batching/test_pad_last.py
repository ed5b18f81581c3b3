"""`pad_last` fills the last step, and marks the records that are real."""

import gzip
import pickle
from itertools import product

import numpy as np
import pytest
from tfrecords import as_lists, numbered_columns, write_shards

import fastload as fl

SHUFFLES = [False, True, "blocks"]


def steps(ds, batch_size, world_size, **options):
    """Each step's batches, in the order of their ranks."""
    options |= {"world_size": world_size, "prefetch": 0}
    ranks = [ds.batches(batch_size, rank=rank, **options) for rank in range(world_size)]
    result = [*zip(*ranks, strict=True)]
    assert {len(batches) for batches in ranks} == {len(result)}
    return result


def joined(steps, name):
    return [each for step in steps for batch in step for each in batch[name].tolist()]


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_every_batch_is_full_and_each_record_is_valid_once(shuffle):
    for length, batch_size, world_size in product([0, 1, 2, 7, 12, 25], [1, 3, 8], [1, 2, 4]):
        ds, step = fl.open(np.arange(length)), batch_size * world_size
        padded = steps(ds, batch_size, world_size, shuffle=shuffle, pad_last=True)
        plain = steps(ds, batch_size, world_size, shuffle=shuffle, drop_last=False)
        assert len(padded) == -(-length // step)
        assert all(len(batch["data"]) == batch_size for each in padded for batch in each)
        data, valid = joined(padded, "data"), joined(padded, "valid")
        order = [row for each in plain for batch in each for row in batch.tolist()]
        assert [row for row, real in zip(data, valid, strict=True) if real] == order
        assert {row for row, real in zip(data, valid, strict=True) if not real} <= {*order[:step]}
        if shuffle != "blocks":
            assert data == (order * step)[: len(data)]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_field_of_a_filler_is_from_the_same_record(tmp_path, shuffle, pack):
    paths = write_shards(tmp_path, [20, 13])
    for path in paths:
        path.write_bytes(pack(path.read_bytes()))
    with fl.open(paths) as ds:
        padded = steps(ds, 5, 3, shuffle=shuffle, pad_last=True)
    assert sum(joined(padded, "valid")) == 33
    for batch in (batch for step in padded for batch in step):
        assert batch.pop("valid").dtype == bool
        assert as_lists(batch) == numbered_columns(batch["id"].tolist())


def test_stream_in_order_is_padded_without_an_unpacked_copy(tmp_path, cache):
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress(bytes(range(7))))
    with fl.open(path, format=fl.Layout("u1"), compression="gzip") as ds:
        assert joined(steps(ds, 3, 2, pad_last=True), "data") == [*range(7), *range(5)]
    assert bytes(range(7)) not in [p.read_bytes()[:7] for p in cache.rglob("*") if p.is_file()]


def test_unnamed_ragged_column_becomes_data_and_the_transform_sees_valid():
    ds = fl.open(fl.Strings(b"abbc", [0, 1, 3, 4]))
    batches = ds.batches(2, pad_last=True, transform=lambda batch, rng: as_lists(batch))
    assert list(batches) == [
        {"data": [b"a", b"bb"], "valid": [True, True]},
        {"data": [b"c", b"a"], "valid": [True, False]},
    ]


def test_padding_survives_a_resume_with_another_batch_size_and_a_pickle():
    ds = fl.open(np.arange(7))
    before, after = ds.batches(3), ds.batches(6, pad_last=True)
    next(iter(before))
    after.load_state_dict(before.state_dict())
    (batch,) = pickle.loads(pickle.dumps(after))
    assert as_lists(batch) == {"data": [3, 4, 5, 6, 0, 1], "valid": [True] * 4 + [False] * 2}


def test_pad_last_refuses_drop_last_and_a_field_that_is_called_valid():
    with pytest.raises(ValueError, match="not both"):
        fl.open(np.arange(3)).batches(2, pad_last=True, drop_last=True)
    with pytest.raises(ValueError, match="already has"):
        fl.open({"valid": np.arange(3)}).batches(2, pad_last=True)
