"""An epoch in order over remote records starts without a scan, and gives the same batches."""

import gzip
import os
import pickle
import sys

import pytest
from tfrecords import as_lists, flipped, numbered, starts, tfrecord

import fastload as fl

SIZES = [40, 0, 7, 1, 52]


@pytest.fixture
def sources(server):
    first = 0
    for k, size in enumerate(SIZES):
        data, first = tfrecord(numbered(range(first, first + size))), first + size
        (server.folder / f"b/{k}.tfrecord").write_bytes(gzip.compress(data) if k == 2 else data)
    return server.url + "/b/{0..4}.tfrecord", server.folder / "b/*.tfrecord"


@pytest.fixture
def both(sources):
    near = fl.open(sources[1], cache_dir=sources[1].parent.parent / "other")
    return fl.open(sources[0], format=near.format), near


def scanned():
    return fl.files.cache_info()["entries"] > 0


def run(batches):
    """Each batch with the epoch after it. `list` would ask for the length."""
    return [(as_lists(batch), batches.epoch) for batch in batches]


def noisy(batch, rng):
    return batch | {"noise": rng.random(1)}


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 10, 33, 100, 101])
def test_batches_and_epochs_are_those_of_the_index(both, size, drop_last):
    far, near = (ds.batches(size, drop_last=drop_last, transform=noisy) for ds in both)
    for epoch in 1, 2:
        assert run(far) == run(near)
        assert far.epoch == epoch
    assert both[0].schema == both[1].schema
    both[0].close()
    assert not scanned()


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("rank", [0, 2])
def test_ranks_get_their_shares(both, rank, drop_last):
    options = {"rank": rank, "world_size": 3, "drop_last": drop_last, "transform": noisy}
    far, near = (ds.batches(11, **options) for ds in both)
    assert run(far) == run(near)
    assert both[0]._source.count is None


def test_first_batch_comes_before_the_last_shard_is_fetched(server):
    layout = fl.Layout([("n", "<u4"), ("x", "u1", ("n",))])
    for k in range(60):
        (server.folder / f"b/{k}").write_bytes(
            ((9000).to_bytes(4, "little") + bytes([k]) * 9000) * 3
        )
    ds = fl.open(server.url + "/b/{0..59}", format=layout, fields="x")
    batches = iter(ds.batches(2))
    assert next(batches).tolist() == [[0] * 9000] * 2
    assert sum(each.target == "/b/59" for each in server.requests) == 1
    assert sum(map(len, batches)) == 178
    assert server.bytes_sent == 180 * 9004


@pytest.mark.parametrize(
    "use",
    [len, lambda ds: as_lists(ds[90:]), lambda ds: run(ds.batches(9, shuffle=True)), repr],
)
def test_whatever_needs_the_index_scans(both, use):
    assert use(pickle.loads(pickle.dumps(both[0]))) == use(both[1])
    assert scanned()


def test_state_taken_in_mid_epoch_resumes(both):
    far, near = (ds.batches(30) for ds in both)
    loop = iter(far)
    next(loop)
    near.load_state_dict(far.state_dict())
    assert [as_lists(batch) for batch in loop] == [batch for batch, _ in run(near)]


def test_damage_names_its_file_and_record(server, sources, both):
    payloads = numbered(range(48, 100))
    (server.folder / "b/4.tfrecord").write_bytes(
        flipped(tfrecord(payloads), starts(payloads)[30] + 14)
    )
    with pytest.raises(fl.FormatError, match=r"b/4\.tfrecord: record 30 at"):
        run(fl.open(sources[0], format=both[1].format).batches(16))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_finishes_the_epoch(both):
    loop, expected = iter(both[0].batches(8)), [batch for batch, _ in run(both[1].batches(8))]
    next(loop)
    child, right = os.fork(), False
    try:
        right = [as_lists(batch) for batch in loop] == expected[1:]
    finally:
        if not child:
            os._exit(not right)
    assert (right, os.waitpid(child, 0)[1]) == (True, 0)
