"""Four ranks fill sharded models in turn. Each notes what it saw, in the test's own folder."""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_model
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import fastload as fl
import fastload.torch

RANKS = 4
EVEN, UNEVEN = 8192, 8199


class Net(nn.Module):
    """With three tokens, the last rank's shard of the tied weight is empty."""

    def __init__(self, hidden, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.head = nn.Embedding(3, 64), nn.Linear(64, 3, bias=False)
        self.up, self.down = nn.Linear(64, hidden), nn.Linear(hidden, 64)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.rand(()))

    def forward(self, tokens):
        return self.head(self.down(self.up(self.embed(tokens)).relu())) * self.scale


class CountedFile(io.FileIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data

    def readinto(self, buffer):
        size = super().readinto(buffer)
        self.count += size
        return size


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def interleaved(model, mesh):
    """As transformers shards a fused gate and up projection: each rank has a part of both."""
    for layer, axis in (model.up, 0), (model.down, 1):
        placement = _StridedShard(axis, split_factor=2)
        weight = distribute_tensor(layer.weight, mesh, [placement], src_data_rank=None)
        layer.weight = nn.Parameter(weight)
    return model


def gathered(value):
    return value.full_tensor() if isinstance(value, DTensor) else value


def filled(shard, hidden, dtype=torch.float32, runs=False):
    trained, path = Net(hidden, 0).to(dtype), f"{hidden}.safetensors"
    seen = {"equal": []}
    with CountedFile(path) as file:
        for source in file, path:
            model = shard(Net(hidden, 1).to(dtype))
            if runs:
                # After this, FSDP2's root holds gathered parameters, which are not its own.
                model(torch.arange(3))
            before = bytes_read()
            seen["returned"] = fastload.torch.load_into(model, source)
            seen["from the path"] = bytes_read() - before
            state = model.state_dict()
            for name, value in trained.state_dict().items():
                seen["equal"].append(torch.equal(gathered(state[name]), value))
            if runs:
                outputs = model(torch.arange(3)), trained(torch.arange(3))
                seen["equal"].append(torch.allclose(*outputs, atol=1e-4))
        seen["from the object"] = file.count
    if runs:
        model.reshard()
    local = [p.to_local() if isinstance(p, DTensor) else p for p in model.parameters()]
    seen["shard"] = 4 * sum(each.numel() for each in local)
    return seen


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ValueError as error:
        return str(error)
    return ""


def refusals(line):
    path, load_into = f"{EVEN}.safetensors", fastload.torch.load_into
    fsdp1 = partial(FullyShardedDataParallel, device_id=torch.device("cpu"))
    wrapped, sharded = fsdp1(Net(EVEN, 1)), fully_shard(Net(EVEN, 1), mesh=line)
    summed = Net(EVEN, 1)
    summed.up.bias = nn.Parameter(DTensor.from_local(summed.up.bias, line, [Partial()]))
    # Made by hand, these shards are of other sizes than their placement gives.
    odd, part = Net(EVEN, 1), torch.zeros(EVEN // 4 + (1 if dist.get_rank() % 2 else -1))
    odd.up.bias = nn.Parameter(
        DTensor.from_local(part, line, [Shard(0)], shape=torch.Size([EVEN]), stride=(1,))
    )
    advised = Net(EVEN, 1)
    load_into(advised, path)
    return {
        "FSDP1": refusal(load_into, wrapped, path),
        "FSDP1's copies": refusal(fl.load, path, out=wrapped.state_dict()),
        "DTensors": refusal(fl.load, path, out=sharded.state_dict()),
        "partial": refusal(load_into, summed, path),
        "odd": refusal(load_into, odd, path),
        "advice works": torch.equal(fsdp1(advised)(torch.arange(3)), Net(EVEN, 0)(torch.arange(3))),
    }


def resumed(rank):
    """The rows of the second step, with and without a distributed checkpoint before it."""
    ds = fl.open(np.arange(40))
    options = {"shuffle": True, "drop_last": True, "rank": rank, "world_size": RANKS}
    first, second = (fastload.torch.Loader(ds, 2, seed=seed, **options) for seed in (5, 6))
    steps = iter(first)
    next(steps)
    dcp.save({"loader": first}, checkpoint_id="step-1")
    dcp.load({"loader": second}, checkpoint_id="step-1")
    return next(steps).tolist(), next(iter(second)).tolist()


def run(rank):
    # torch's TCP store listens on every interface, so the ranks meet in a file instead.
    dist.init_process_group(
        "gloo", Path.cwd().joinpath("group").as_uri(), rank=rank, world_size=RANKS
    )
    line = init_device_mesh("cpu", (RANKS,))
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    ways = {
        "FSDP2": partial(fully_shard, mesh=line),
        "hybrid": partial(fully_shard, mesh=grid),
        "tensor parallel": partial(tensor_parallel, mesh=line),
        "both": lambda model: fully_shard(tensor_parallel(model, grid["tp"]), mesh=grid["dp"]),
        "interleaved": partial(interleaved, mesh=line),
    }
    seen = {f"{way}, even": filled(shard, EVEN) for way, shard in ways.items()}
    seen |= {f"{way}, uneven": filled(shard, UNEVEN) for way, shard in ways.items()}
    seen["both, cast"] = filled(ways["both"], EVEN, torch.bfloat16)
    seen["both, after a step"] = filled(ways["both"], EVEN, runs=True)
    seen |= refusals(line) | {"resumed": resumed(rank)}
    Path(f"seen.{rank}").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    for hidden in EVEN, UNEVEN:
        save_model(Net(hidden, 0), f"{hidden}.safetensors")
    torch.multiprocessing.start_processes(run, nprocs=RANKS, start_method="fork")
