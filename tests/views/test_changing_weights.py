"""A mix whose weights change along the run, and states that load into another mix."""

import json
import pickle
from itertools import islice, pairwise

import numpy as np
import pytest

import fastload as fl

SOURCES = [fl.open(np.arange(1000 * k, 1000 * k + n)) for k, n in enumerate([7, 30, 11, 4, 9])]


def records(batches):
    return [record for batch in batches for record in batch.tolist()]


def state_after(ds, count):
    batches = ds.batches(1, prefetch=0)
    list(islice(batches, count))
    return json.loads(json.dumps(batches.state_dict()))


def random_weights(rng):
    weights = rng.integers(0, 4, 5)
    weights[rng.integers(5)] += 1
    return weights.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_each_phase_has_its_weights_and_each_source_goes_on_where_it_was(seed):
    rng = np.random.default_rng(seed)
    starts = [0, *np.unique(rng.integers(1, 300, 3)).tolist()]
    weights = {start: random_weights(rng) for start in starts}
    for shuffle in False, True:
        mix = fl.mix(SOURCES, weights, length=300, shuffle=shuffle)
        found = pickle.loads(pickle.dumps(mix))[:]
        for start, stop in pairwise([*starts, 300]):
            shares = np.array(weights[start]) / sum(weights[start])
            counts = np.bincount(found[start:stop] // 1000, minlength=5)
            assert (abs(counts - shares * (stop - start)) < 1 + np.log2(5)).all()
            assert not counts[shares == 0].any()
        for k, source in enumerate(SOURCES):
            own = found[found // 1000 == k] % 1000
            if not shuffle:
                assert (own == np.arange(len(own)) % len(source)).all()
            for at in range(0, len(own), len(source)):
                one_pass = own[at : at + len(source)]
                assert len(set(one_pass)) == len(one_pass)


def test_the_order_never_changes():
    mix = fl.mix(SOURCES[:3], {0: [0, 2, 1], 5: [1, 1, 0], 9: [1, 0, 3]}, length=14, seed=3)
    assert mix[:].tolist() == [
        1012,
        2008,
        1024,
        1020,
        2006,
        1021,
        2,
        1028,
        4,
        2007,
        2004,
        0,
        2003,
        2009,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_state_loads_into_any_mix_that_agrees_up_to_its_position(seed):
    rng = np.random.default_rng(seed)
    done = int(rng.integers(20, 61))
    past = {0: random_weights(rng), int(rng.integers(1, 20)): random_weights(rng)}
    old = past | ({done + int(rng.integers(9)): random_weights(rng)} if seed % 2 else {})
    new = past | {done + int(rng.integers(9)): random_weights(rng)}
    before = fl.mix(SOURCES, old, length=60, seed=seed)
    after = fl.mix(SOURCES, new, length=int(rng.choice([61, 100])), seed=seed)
    assert before[:done].tolist() == after[:done].tolist()
    batches = after.batches(7)
    batches.load_state_dict(state_after(before, done))
    assert records(batches) == after[done:].tolist()


def test_a_finished_run_is_extended_with_a_new_source_and_under_views():
    def viewed(mix):
        return mix.convert("int32").numbered()

    state = state_after(viewed(fl.mix(SOURCES[1:3], [2, 1], length=20)), 20)
    longer = viewed(fl.mix(SOURCES[:3], {0: [0, 2, 1], 20: [1, 1, 1]}, length=50))
    batches = longer.batches(99)
    batches.load_state_dict(state)
    [batch] = batches
    assert batch["row"].tolist() == [*range(20, 50)]


def test_later_epochs_go_on_through_the_phases():
    weights = {0: [1, 0], 15: [1, 3]}
    batches = fl.mix(SOURCES[:2], weights, length=10).batches(4)
    found = records(batches) + records(batches) + next(iter(batches)).tolist()
    longer = fl.mix(SOURCES[:2], weights, length=40).batches(4)
    longer.load_state_dict(batches.state_dict())
    assert found + records(longer) == fl.mix(SOURCES[:2], weights, length=40)[:].tolist()


def test_a_state_is_refused_by_a_mix_that_gave_other_records(tmp_path):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", np.full(9, ord(name)))
    a, b, c = (fl.open(tmp_path / f"{name}.npy") for name in "abc")
    state = state_after(fl.mix([a, b], [1, 1], length=20), 10)
    for other in (
        fl.mix([a, b], {0: [1, 1], 9: [1, 2]}, length=30),
        fl.mix([a, b], [1, 1], length=30, seed=1),
        fl.mix([a, c], [1, 1], length=30),
        fl.mix([a, b], [1, 1], length=30).shuffled(),
    ):
        with pytest.raises(ValueError, match="the state"):
            other.batches(2).load_state_dict(state)
    short, long = (fl.mix([a, b], [1, 1], length=n).batches(2, shuffle=True) for n in (20, 30))
    with pytest.raises(ValueError, match="the state"):
        long.load_state_dict(short.state_dict())


def test_a_mix_of_mixes_is_extended_only_from_its_first_epoch():
    inner = fl.mix(SOURCES[:2], [1, 1], length=8)
    short, long = (fl.mix([inner, SOURCES[2]], [1, 1], length=n).batches(5) for n in (10, 30))
    list(short)
    long.load_state_dict(short.state_dict())
    assert len(records(long)) == 20
    next(iter(short))
    with pytest.raises(ValueError, match="the state"):
        long.load_state_dict(short.state_dict())


@pytest.mark.parametrize("weights", [{}, {5: [1, 1]}, {0: [1, 1], -1: [1, 2]}, {0: [1, 1], 4: [1]}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        fl.mix(SOURCES[:2], weights)
