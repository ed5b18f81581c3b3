"""state_dict and load_state_dict."""

import gzip
import json
from itertools import islice

import numpy as np
import pytest
from tfrecords import flipped, write_shards

import fastload as fl

SHUFFLES = [False, True, "blocks"]


def loader(batch_size=8, shuffle=True, length=101, **options):
    ds = fl.open(np.arange(length))
    return ds.batches(batch_size, shuffle=shuffle, drop_last=False, **options)


def loaders(world_size, batch_size, shuffle):
    return [loader(batch_size, shuffle, rank=r, world_size=world_size) for r in range(world_size)]


def run(*ranks, steps=None):
    """The records that `ranks` deliver in lockstep."""
    together = islice(zip(*ranks, strict=True), steps)
    return [int(record) for step in together for batch in step for record in batch]


def resume(state, *ranks):
    for batches in ranks:
        batches.load_state_dict(json.loads(json.dumps(state)))
    return ranks


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 8), (1, 5), (3, 7), (4, 100)])
def test_order_continues_under_any_batch_size_and_world_size(shuffle, world_size, batch_size):
    before = loaders(2, 8, shuffle)
    done = run(*before, steps=3)
    after = resume(before[0].state_dict(), *loaders(world_size, batch_size, shuffle))
    reference = loader(shuffle=shuffle)
    assert done + run(*after) == run(reference)
    assert run(*after) == run(reference)


@pytest.mark.parametrize("batch_size", [8, 5])
def test_block_shuffle_resumes_at_the_same_world_size(batch_size):
    before = loaders(2, 8, "blocks")
    done = run(*before, steps=3)
    rest = run(*resume(before[0].state_dict(), *loaders(2, batch_size, "blocks")))
    assert sorted(done + rest) == list(range(101))


def test_block_shuffle_refuses_another_world_size():
    state = loaders(2, 8, "blocks")[0].state_dict()
    with pytest.raises(ValueError, match=r"world.size"):
        resume(state, *loaders(3, 8, "blocks"))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_state_is_small_json_and_the_same_on_every_rank(shuffle):
    ranks = loaders(3, 4, shuffle)
    run(*ranks, steps=2)
    text = json.dumps(ranks[0].state_dict())
    assert [batches.state_dict() for batches in ranks] == [json.loads(text)] * 3
    assert len(text) < 500


def test_state_counts_what_was_delivered_not_what_was_prefetched():
    eager, lazy = loader(prefetch=8), loader(prefetch=0)
    states = [(eager.state_dict(), lazy.state_dict()) for _ in zip(eager, lazy, strict=True)]
    assert all(ahead == exact for ahead, exact in states)
    assert len({json.dumps(state) for state, _ in states}) == len(eager)


def test_state_after_the_last_batch_starts_the_next_epoch():
    batches = loader()
    run(batches, steps=len(batches))
    (resumed,) = resume(batches.state_dict(), loader())
    assert resumed.epoch == 1
    assert run(resumed) == run(batches)


def test_resume_adopts_the_saved_seed_and_epoch_and_can_be_saved_again():
    batches, reference = loader(seed=7), loader(seed=7)
    batches.set_epoch(3)
    reference.set_epoch(3)
    done = []
    for _ in range(3):
        done += run(batches, steps=2)
        state = batches.state_dict()
        (batches,) = resume(state, loader(seed=0))
        assert (batches.state_dict(), len(batches)) == (state, len(reference))
    assert done + run(batches) == run(reference)


@pytest.mark.parametrize(("epoch", "left"), [(0, 101 - 16), (1, 101)])
def test_set_epoch_erases_a_resume_only_for_another_epoch(epoch, left):
    batches = loader()
    run(batches, steps=2)
    (resumed,) = resume(batches.state_dict(), loader())
    resumed.set_epoch(epoch)
    assert len(run(resumed)) == left


def test_transform_draws_the_same_numbers_after_a_resume():
    def noisy():
        return loader(transform=lambda batch, rng: batch + rng.integers(1000, size=len(batch)))

    batches = noisy()
    done = run(batches, steps=4)
    assert done + run(*resume(batches.state_dict(), noisy())) == run(noisy())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shuffle", [False, True])
def test_resume_does_not_read_what_came_before(tmp_path, shuffle, pack):
    (path,) = write_shards(tmp_path, [60])
    options = {"format": fl.Example({"id": fl.Feature("int64")}), "fields": "id"}
    with fl.open(path, **options) as ds:
        order = run(ds.batches(10, shuffle=shuffle))
        batches = ds.batches(10, shuffle=shuffle)
        done = run(batches, steps=3)
    data = path.read_bytes()
    moved = tmp_path / "moved.tfrecord"
    moved.write_bytes(pack(flipped(data, *(data.index(b"r%d\n" % i) for i in done))))
    with fl.open(moved, **options) as ds:
        state = batches.state_dict()
        del state["files"]  # The damage would be noticed.
        assert run(*resume(state, ds.batches(10, shuffle=shuffle))) == order[30:]


@pytest.mark.parametrize(
    ("columns", "shuffle"),
    [({"x": np.arange(11)}, True), ({"y": np.arange(10)}, True), ({"x": np.arange(10)}, False)],
    ids=["length", "field-names", "shuffle-mode"],
)
def test_state_of_another_dataset_or_mode_is_refused(columns, shuffle):
    state = fl.open({"x": np.arange(10)}).batches(2, shuffle=True).state_dict()
    with pytest.raises(ValueError, match="state"):
        fl.open(columns).batches(2, shuffle=shuffle).load_state_dict(state)


def test_state_of_another_version_is_refused():
    with pytest.raises(ValueError, match="version"):
        loader().load_state_dict(loader().state_dict() | {"version": 999})
