"""fastload.torch.Loader, the stock DataLoader, and torchrun."""

import gc
import json
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from tfrecords import as_lists, numbered_columns, write_shards

import fastload as fl

torch = pytest.importorskip("torch")

from fastload.torch import Loader  # noqa: E402


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path, [50, 30, 17, 23])


@pytest.mark.filterwarnings("error")
def test_arrays_become_tensors_and_ragged_columns_stay(shards):
    with fl.open(shards) as ds:
        batch = next(iter(Loader(ds, 4, device="cpu")))
    assert [type(column) for column in batch.values()] == [torch.Tensor, fl.Strings, fl.Ragged]
    assert as_lists(batch) == numbered_columns(range(4))


def test_tensor_shares_the_memory_of_the_transformed_batch():
    array = np.zeros(3, "float32")
    (tensor,) = Loader(fl.open(np.arange(3)), 3, transform=lambda batch, rng: array)
    assert (tensor.data_ptr(), tensor.dtype) == (array.ctypes.data, torch.float32)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_kept_tensors_outlive_the_loader_and_the_dataset(tmp_path, shuffle, mmap):
    rows = np.arange(64_000, dtype="float32").reshape(1000, 64)
    np.save(tmp_path / "rows.npy", rows)
    with fl.open(tmp_path / "rows.npy", mmap=mmap) as ds:
        loader = Loader(ds, 32, shuffle=shuffle)
        kept = list(loader)
        for later in loader:
            later.zero_()
    del loader, ds
    gc.collect()
    delivered = torch.cat(kept).numpy()
    np.testing.assert_array_equal(delivered[delivered[:, 0].argsort()], rows)


def test_loader_has_the_epochs_and_state_of_batches():
    ds = fl.open(np.arange(50))
    loader, batches = Loader(ds, 8, shuffle=True, seed=3), ds.batches(8, shuffle=True, seed=3)
    for each in (loader, batches):
        each.set_epoch(2)
        next(iter(each))
    assert (len(loader), loader.epoch, loader.state_dict()) == (7, 2, batches.state_dict())
    loader.load_state_dict(batches.state_dict())
    batches.set_epoch(2)
    assert [tensor.tolist() for tensor in loader] == [batch.tolist() for batch in batches][1:]


def test_tensors_go_to_the_device():
    (tensor,) = Loader(fl.open(np.arange(3)), 3, device="meta")
    assert tensor.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pinned_tensors_reach_the_gpu():
    (pinned,) = Loader(fl.open(np.arange(3)), 3, pin_memory=True)
    (moved,) = Loader(fl.open(np.arange(3)), 3, pin_memory=True, device="cuda")
    assert (pinned.is_pinned(), moved.is_cuda, moved.tolist()) == (True, True, [0, 1, 2])


def test_world_size_without_a_process_group_is_an_error_unless_ranks_are_given(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    ds = fl.open(np.arange(4))
    with pytest.raises((ValueError, RuntimeError), match=r"process.group"):
        next(iter(Loader(ds, 2, drop_last=True)))
    (tensor,) = Loader(ds, 2, drop_last=True, rank=1, world_size=2)
    assert tensor.tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_dataset_works_in_a_stock_dataloader(shards, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform has no {method}")
    options = {"shuffle": True, "num_workers": 2, "multiprocessing_context": method, "timeout": 120}
    with fl.open(shards, fields=["id", "name"]) as ds:
        ds[0]  # so that forked workers inherit an open descriptor
        batches = list(torch.utils.data.DataLoader(ds, 16, **options))
    records = [pair for b in batches for pair in zip(b["id"].tolist(), b["name"], strict=True)]
    assert sorted(records) == [(i, b"r%d" % i) for i in range(120)]


RANK = """
import json, os, pathlib
import torch, torch.distributed as dist
import fastload as fl
from fastload.torch import Loader

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", "file://" + os.path.abspath("group"), rank=rank, world_size=ranks)
steps = []
for ids in Loader(fl.open("part-*", fields="id"), 7, shuffle=True, drop_last=False):
    dist.all_reduce(torch.ones(1))  # ranks with unequal steps would hang here
    steps.append(ids.tolist())
pathlib.Path(f"rank-{dist.get_rank()}.json").write_text(json.dumps(steps))
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="gloo has no loopback interface on Windows")
@pytest.mark.slow
def test_torchrun_ranks_take_equal_steps_and_disjoint_records(shards, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    # torch's TCP store listens on every interface, so the ranks meet in files instead.
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=meeting"]
    command += ["--local-addr=127.0.0.1", "rank.py"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    loopback["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | loopback) as torchrun:
        try:
            assert torchrun.wait(240) == 0
        finally:
            torchrun.terminate()  # unlike a kill, this lets torchrun stop its ranks
    left, right = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert len(left) == len(right) == 9
    assert sorted(i for step in left + right for i in step) == list(range(120))
