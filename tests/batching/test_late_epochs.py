"""What trainers do to batches: they call `iter` early, set the epoch late, and resume anywhere."""

import json
import pickle
import threading

import numpy as np
import pytest

import fastload as fl

SHUFFLES = [False, True, "blocks"]


def make(shuffle=True, **options):
    return fl.open(np.arange(23)).batches(4, shuffle=shuffle, **options)


def rows(loop):
    return [int(row) for batch in loop for row in batch]


def epoch(number, shuffle=True, **options):
    batches = make(shuffle, **options)
    batches.set_epoch(number)
    return rows(batches)


def resumed_after(number, shuffle=True, **options):
    """Fresh batches, with the state that was saved at the last step of that epoch."""
    before, after = make(shuffle, **options), make(shuffle, **options)
    before.set_epoch(number)
    *_, state = (before.state_dict() for _ in before)
    after.load_state_dict(json.loads(json.dumps(state)))
    return after


def test_loop_takes_its_epoch_at_its_first_batch():
    batches = make()
    loop = iter(batches)
    batches.set_epoch(3)
    assert rows(loop) == epoch(3) != epoch(0)
    assert batches.epoch == 4


def test_loop_takes_a_state_that_is_loaded_after_iter():
    batches = make()
    loop = iter(batches)
    batches.load_state_dict(batches.state_dict() | {"epoch": 2, "position": 8})
    assert rows(loop) == epoch(2)[8:]


def test_iterator_that_is_never_used_changes_nothing():
    batches = make()
    loop = iter(batches)
    next(loop)
    iter(batches)
    next(loop)
    assert batches.state_dict()["position"] == 8


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 2, "drop_last": True}], ids=str)
def test_resuming_inside_a_finished_epoch_gives_an_empty_loop(shuffle, options):
    batches = resumed_after(2, shuffle, **options)
    state = batches.state_dict()
    assert (state["epoch"], state["position"]) == (3, 0)
    for _ in range(2):  # A trainer sets the epoch, and the user's own hook may do so again.
        batches.set_epoch(2)
    assert (batches.epoch, batches.state_dict()) == (2, state)
    assert rows(batches) == []
    assert rows(batches) == epoch(3, shuffle, **options)


def test_resuming_at_the_next_epoch_gives_all_of_it():
    batches = resumed_after(2)
    batches.set_epoch(3)
    assert rows(batches) == epoch(3)


@pytest.mark.parametrize("between", [lambda b: b.set_epoch(3), lambda b: next(iter(b))])
def test_only_the_first_move_after_loading_can_mean_a_finished_epoch(between):
    batches = resumed_after(2)
    between(batches)
    batches.set_epoch(2)
    assert rows(batches) == epoch(2)


def test_epoch_can_be_repeated_without_a_state_or_from_the_middle_of_the_next():
    batches = make()
    rows(batches)
    batches.set_epoch(0)
    assert rows(batches) == epoch(0)
    batches.load_state_dict(batches.state_dict() | {"position": 4})
    batches.set_epoch(0)
    assert rows(batches) == epoch(0)


def test_pickle_remembers_that_a_state_was_just_loaded():
    batches = pickle.loads(pickle.dumps(resumed_after(2)))
    batches.set_epoch(2)
    assert rows(batches) == []


def windows(size, step=None):
    return fl.open(np.arange(400)).windows(size, step).batches(1)


@pytest.mark.parametrize("other", [(128, None), (129, 128)])
def test_state_of_other_windows_of_equal_length_is_refused(other):
    state, batches = windows(129).state_dict(), windows(*other)
    assert state["fingerprint"] == batches.state_dict()["fingerprint"]
    with pytest.raises(ValueError, match="state's view"):
        batches.load_state_dict(state)


def test_released_state_of_windows_loads():
    state = {"version": 1, "seed": 0, "shuffle": "none", "epoch": 0, "position": 2}
    batches = windows(129)
    batches.load_state_dict(state | {"fingerprint": "3:00000000"})
    assert [batch[0, 0] for batch in batches] == [258]


def test_plain_dataset_has_no_view_and_refuses_the_state_of_one():
    plain = fl.open(np.arange(3)).batches(1)
    assert "view" not in plain.state_dict()
    with pytest.raises(ValueError, match="state's view"):
        plain.load_state_dict(windows(129).state_dict())


def test_transforms_run_on_every_thread_that_is_allowed():
    together = threading.Barrier(5, timeout=60)

    def meet(batch, rng):
        if batch[0]:  # The first batch is transformed alone.
            together.wait()
        return batch

    batches = fl.open(np.arange(11), threads=5).batches(1, transform=meet)
    assert rows(batches) == list(range(11))


def test_only_windows_take_a_state_that_names_no_view():
    ds = fl.open(np.arange(400))
    state = ds.windows(129).batches(1).state_dict()
    del state["view"]
    with pytest.raises(ValueError, match="state's view"):
        ds.shuffled().windows(129).batches(1).load_state_dict(state)
