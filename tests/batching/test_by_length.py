"""batches(by_length=, max_tokens=)."""

import json
import pickle
import zlib
from itertools import islice

import numpy as np
import pytest

import fastload as fl


def documents(lengths):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype("int64")
    return fl.open(fl.Ragged(np.ones(offsets[-1], "u1"), offsets)).numbered()


def rows(batches):
    return [batch["row"].tolist() for batch in batches]


def dealt(ranks, steps=None):
    """The batches of every rank, in the order in which they were dealt."""
    each = [rows(islice(rank, steps)) for rank in ranks]
    return [batch for step in zip(*each, strict=True) for batch in step if batch]


@pytest.mark.parametrize("seed", range(40))
def test_the_batches_are_the_same_however_often_the_ranks_change(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 30, rng.choice([0, 1, 5, 90, 700]))
    ds, size = documents(lengths), int(rng.integers(1, 6))
    budget = int(rng.integers(29, 90)) if seed % 2 else None
    options = {"by_length": "data", "max_tokens": budget, "shuffle": seed % 3 > 0, "prefetch": 0}
    alone = ds.batches(size, seed=seed, **options)
    alone.set_epoch(3)
    state, count = alone.state_dict(), len(alone)
    expected = rows(alone)
    assert len(expected) == count
    assert sorted(row for batch in expected for row in batch) == [*range(len(ds))]
    for batch in expected:
        assert len(batch) <= size
        assert budget is None or len(batch) * lengths[batch].max() <= budget

    seen = []
    while state["epoch"] == 3:
        world = int(rng.integers(1, 6))
        ranks = [
            ds.batches(size, rank=rank, world_size=world, drop_last=False, **options)
            for rank in range(world)
        ]
        for rank in ranks:
            rank.load_state_dict(json.loads(json.dumps(state)))
        assert {*map(len, ranks)} == {-(-count // world)}
        seen += dealt(ranks, int(rng.integers(1, 40)))
        state = ranks[0].state_dict()
        assert all(rank.state_dict() == state for rank in ranks)
    assert seen == expected


def test_the_orders_never_change():
    ds = documents([3, 1, 4, 1, 5, 9, 2, 6, 5, 3])
    assert rows(ds.batches(3, by_length="data")) == [[5, 7, 4], [3], [9, 6, 1], [8, 2, 0]]
    assert rows(ds.batches(4, by_length="data", max_tokens=10, shuffle=True, seed=5)) == [
        [0, 6, 3],
        [5],
        [2, 9],
        [1],
        [7],
        [8, 4],
    ]
    # These have several stretches.
    many = documents(np.arange(3000) * 7919 % 301)
    digests = []
    for budget in None, 900:
        batches = many.batches(7, by_length="data", max_tokens=budget, shuffle=True, seed=1)
        batches.set_epoch(2)
        digests.append(zlib.crc32(json.dumps(rows(batches)).encode()))
    assert digests == [1036414198, 4141226770]


@pytest.mark.parametrize(("size", "budget"), [(32, None), (256, 16384), (10**30, 16384)])
def test_little_is_padding_and_lengths_come_in_no_order(size, budget):
    lengths = np.random.default_rng(0).lognormal(np.log(330), 0.9, 20000).clip(1, 2048).astype(int)
    ds = documents(lengths).convert({"data": fl.Pad()})
    batches = ds.batches(size, by_length="data", max_tokens=budget, shuffle=True)
    counts, widths = np.array([batch["data"].shape for batch in batches]).T
    assert lengths.sum() / (counts * widths).sum() > 0.95
    assert abs(np.corrcoef(widths[1:], widths[:-1])[0, 1]) < 0.15


def test_only_a_shuffle_makes_epochs_differ():
    ds = documents(np.arange(100) % 7)
    plain, shuffled = (ds.batches(4, by_length="data", shuffle=each) for each in (False, True))
    assert rows(plain) == rows(plain)
    assert rows(shuffled) != rows(shuffled)


def test_an_array_or_true_stands_for_the_field():
    ds = documents([3, 1, 4, 1, 5])
    expected = rows(ds.batches(2, by_length="data"))
    batches = ds.select_fields(["row"]).batches(2, by_length=[3, 1, 4, 1, 5])
    assert rows(pickle.loads(pickle.dumps(batches))) == expected
    bare = ds.select_fields("data").batches(2, by_length=True)
    assert [batch.lengths.tolist() for batch in bare] == [
        ds.lengths("data")[each].tolist() for each in expected
    ]


def test_drop_last_drops_a_step_that_is_short_of_batches():
    ds = documents(np.arange(13))
    options = {"by_length": "data", "drop_last": True}
    ranks = [ds.batches(2, rank=rank, world_size=3, **options) for rank in range(3)]
    assert len(ranks[0]) == 2
    assert dealt(ranks) == rows(ds.batches(2, **options))[:6]


@pytest.mark.parametrize("budget", [None, 20])
def test_pad_last_leaves_no_rank_empty(budget):
    ds, seen = documents(np.arange(13)), []
    for rank in range(5):
        options = {"by_length": "data", "max_tokens": budget, "pad_last": True}
        for batch in ds.batches(4, rank=rank, world_size=5, **options):
            seen += batch["row"][batch["valid"]].tolist()
            count = len(batch["valid"])
            assert 0 < count * max(1, batch["data"].lengths.max()) <= 20 if budget else count == 4
    assert sorted(seen) == [*range(13)]


def test_each_epoch_of_a_mix_is_measured_anew():
    sources = [documents(np.arange(k, 60) % 20).select_fields(["data"]) for k in (0, 7)]
    mix = fl.mix(sources, [1, 1], length=30)
    batches = mix.batches(9, by_length="data", max_tokens=40, shuffle=True)
    longer = fl.mix(sources, [1, 1], length=90).lengths("data").reshape(3, 30)
    for expected in longer:
        count, lengths = len(batches), [batch["data"].lengths for batch in batches]
        assert len(lengths) == count
        assert max(len(each) * each.max() for each in lengths) <= 40
        assert sorted(np.concatenate(lengths)) == sorted(expected)
    with pytest.raises(ValueError, match="other records in each epoch"):
        mix.batches(9, by_length=mix.lengths("data"))


def test_a_state_is_refused_inside_an_epoch_of_other_batches():
    ds = documents(np.arange(20))
    before = ds.batches(2, by_length="data")
    next(iter(before))
    others = {
        "batch_size": ds.batches(3, by_length="data"),
        "max_tokens": ds.batches(2, by_length="data", max_tokens=30),
        "lengths": ds.batches(2, by_length=np.arange(20)[::-1]),
        "shuffle": ds.batches(2),
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=f"the state's {name}"):
            other.load_state_dict(before.state_dict())
    list(before)
    others["batch_size"].load_state_dict(before.state_dict())
    assert (others["batch_size"].epoch, len(rows(others["batch_size"]))) == (1, 7)


def test_a_record_longer_than_the_budget_is_an_error_with_its_row_and_file(tmp_path):
    for name, offsets in ("a", [0, 1, 2]), ("b", [0, 2, 11]):
        fl.save(tmp_path / f"{name}.tfrecord", {"ids": fl.Ragged(np.arange(offsets[-1]), offsets)})
    with pytest.raises(ValueError, match=r"b\.tfrecord: record 1.*row 3 has 9 values.*max_tokens"):
        fl.open(tmp_path / "*.tfrecord").batches(4, by_length="ids", max_tokens=8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 8}, "needs by_length"),
        ({"by_length": "data", "max_tokens": 0}, "max_tokens"),
        ({"by_length": "data", "shuffle": "blocks"}, "shuffle=True"),
        ({"by_length": "ids"}, r"one of \['data', 'row'\]"),
        ({"by_length": True}, r"one of \['data', 'row'\]"),
        ({"by_length": "row"}, "has no length"),
        ({"by_length": [1, 2]}, "each of the 3 records"),
        ({"by_length": [1.0, 2, 3]}, "an integer"),
        ({"by_length": [1, -2, 3]}, "at least 0"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        documents([1, 2, 3]).batches(2, **options)


def test_a_loader_batches_by_length():
    loader = pytest.importorskip("fastload.torch").Loader
    ds = documents(np.arange(40) % 9).convert({"data": fl.Pad()})
    options = {"by_length": "data", "max_tokens": 20, "shuffle": True}
    assert rows(loader(ds, 6, **options)) == rows(ds.batches(6, **options))
