"""`Loader` in one process: ranks that arrive late, copies, conversion and pinning."""

import collections
import contextlib
import copy
import multiprocessing
import pickle
import threading
import types

import numpy as np
import pytest

import fastload as fl

torch = pytest.importorskip("torch")

from fastload.torch import Loader  # noqa: E402


@pytest.fixture
def join(monkeypatch):
    """`join(rank, world_size)` makes torch report a process group, and `join()` ends it."""

    def join(rank=None, world_size=None):
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: rank is not None)
        monkeypatch.setattr(torch.distributed, "get_rank", lambda: rank)
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda: world_size)

    return join


def make(length=8, **options):
    return Loader(fl.open(np.arange(length)), 2, **({"drop_last": True} | options))


def lists(loop):
    return [batch.tolist() for batch in loop]


def test_looking_at_a_loader_before_the_group_exists_does_not_fix_its_rank(join):
    loader = make()
    assert (len(loader), next(iter(loader)).tolist()) == (4, [0, 1])
    loop = iter(loader)
    join(1, 2)
    assert (lists(loop), len(loader)) == ([[2, 3], [6, 7]], 2)


def test_launched_process_may_make_a_loader_but_not_use_it_before_the_group(join, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make()
    loader.load_state_dict(loader.state_dict() | {"position": 4})
    for use in (len, lists):
        with pytest.raises(ValueError, match="no process group"):
            use(loader)
    join(1, 2)
    assert lists(loader) == [[6, 7]]


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copy_takes_the_ranks_of_where_it_is_used(join, again):
    join(0, 2)
    loader = make()
    there, alone = again(loader), again(loader)
    join(1, 2)
    assert lists(there) == [[2, 3], [6, 7]]
    join()
    assert (len(alone), len(loader), loader.epoch) == (4, 2, 0)


@pytest.mark.parametrize(
    ("given", "want"),
    [({"world_size": 1}, [0, 1]), ({"rank": 0}, [0, 1]), ({"rank": 2, "world_size": 3}, [4, 5])],
)
def test_ranks_that_are_given_win(join, given, want):
    loader = make(**given)
    join(1, 2)
    assert next(iter(loader)).tolist() == want


def test_drop_last_is_still_required_when_the_ranks_come_late(join):
    loader = make(drop_last=None)
    join(0, 2)
    with pytest.raises(ValueError, match="drop_last"):
        len(loader)


def test_block_shuffle_follows_late_ranks_unless_it_is_resuming(join):
    late, resuming = make(1000, shuffle="blocks"), make(1000, shuffle="blocks")
    resuming.load_state_dict(late.state_dict() | {"position": 2})
    join(1, 2)
    assert lists(late) == lists(make(1000, shuffle="blocks", rank=1, world_size=2))
    with pytest.raises(ValueError, match="world_size"):
        lists(resuming)


@pytest.mark.parametrize("ds", [np.arange(4), "train.npy", [1, 2]], ids=type)
def test_what_is_no_dataset_is_a_type_error(ds):
    with pytest.raises(TypeError, match=r"fl\.open"):
        Loader(ds, 2)


def delivered(value, **options):
    (batch,) = make(2, transform=lambda batch, rng: value, **options)
    return batch


@pytest.mark.parametrize(
    ("kind", "want"),
    [(dict, dict), (collections.UserDict, collections.UserDict), (types.MappingProxyType, dict)],
)
def test_arrays_are_converted_inside_any_mapping(kind, want):
    mapping = kind({"x": [np.ones(2)]})
    batch = delivered(mapping)
    assert (type(batch), type(batch["x"][0])) == (want, torch.Tensor)
    assert type(mapping["x"][0]) is np.ndarray


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4)[::-1],
        np.arange(4).reshape(1, 4)[::-1],
        np.arange(4, dtype=">i4"),
        np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
    ],
    ids=["flipped", "one flipped row", "big-endian", "field of a record"],
)
def test_array_that_torch_refuses_is_copied(array):
    assert delivered(array).tolist() == array.tolist()


def test_bfloat16_becomes_a_tensor():
    tensor = delivered(np.array([1.5, -2], pytest.importorskip("ml_dtypes").bfloat16))
    assert (tensor.dtype, tensor.tolist()) == (torch.bfloat16, [1.5, -2])


def test_pinning_is_done_by_the_prefetch_threads_for_the_consumers_device(monkeypatch):
    """The accelerator is a stand-in, so this checks only who asks torch for what."""
    current, calls = threading.local(), []
    current.index = 3

    @contextlib.contextmanager
    def device_index(index):
        current.index = index
        yield

    def pin_memory(tensor):
        calls.append((threading.current_thread().name, current.index))
        return -tensor

    accelerator = types.SimpleNamespace(
        is_available=lambda: True,
        current_accelerator=lambda: torch.device("xpu"),
        current_device_index=lambda: current.index,
        device_index=device_index,
    )
    monkeypatch.setattr(torch, "accelerator", accelerator)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    assert lists(make(4, pin_memory=True)) == [[0, -1], [-2, -3]]
    assert delivered({"x": np.ones(1)}, pin_memory=True)["x"].tolist() == [-1]
    # The first batch of each loop is made by the consumer.
    assert calls == [("MainThread", 3), ("fastload", 3), ("MainThread", 3)]


def test_pinning_without_an_accelerator_warns(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="pin_memory"):
        assert lists(make(2, pin_memory=True)) == [[0, 1]]


class Wrapped(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(fl.open(np.arange(4)).batches(2))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("workers", [1, 2])
def test_batches_in_a_dataloader_worker_are_refused(workers):
    options = {"num_workers": workers, "multiprocessing_context": "fork", "timeout": 120}
    with pytest.raises(ValueError, match="can't run in a DataLoader worker"):
        list(torch.utils.data.DataLoader(Wrapped(), None, **options))


def test_batches_in_a_dataloader_without_workers_run():
    assert lists(torch.utils.data.DataLoader(Wrapped(), None)) == [[0, 1], [2, 3]]


def test_loader_under_srun_needs_a_process_group(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    loader = Loader(fl.open(np.arange(4)), 2, drop_last=True)
    with pytest.raises(ValueError, match="no process group"):
        list(loader)


@pytest.mark.parametrize("name", ["bfloat16", "int4"])
def test_transform_may_give_any_add_on_dtype_that_torch_has(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    loader = Loader(fl.open(np.arange(4)), 4, transform=lambda batch, _: batch.astype(dtype))
    assert next(iter(loader)).dtype == getattr(torch, name)
