"""Accelerate jobs on two ranks. They fork from one launch, since the imports are slow."""

import contextlib
import os

import numpy as np
import torch
import torch.distributed as dist
from accelerate import Accelerator, ParallelismConfig
from accelerate.state import AcceleratorState
from accelerate.utils import TorchDynamoPlugin
from jobs import EPOCHS, Rows, die_together, loaders, meet, note, noting_errors, on_two_ranks
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import fastload as fl
from fastload.torch import Loader


def work(rank, job, dies_at, resume):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    train, validation = loaders()
    meet(job, rank, 2)
    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer, train = accelerator.prepare(model, optimizer, train)
    accelerator.register_for_checkpointing(train)
    if resume:
        accelerator.load_state(resume)
    steps = 0
    for epoch in range(train.epoch, EPOCHS):
        train.set_epoch(epoch)
        for rows in train:
            note(job, "train", [epoch, rows.tolist()])
            optimizer.zero_grad()
            accelerator.backward(model(rows.float()[:, None]).mean())
            optimizer.step()
            if (steps := steps + 1) == dies_at:
                accelerator.save_state(job)
                die_together()
        for batch in validation:
            everyone = accelerator.gather(batch)
            note(job, "validation", everyone["data"][everyone["valid"]].tolist())
    accelerator.wait_for_everyone()
    # Destroying a gloo group just after a gather can deadlock inside torch.
    os._exit(0)


def run(job, dies_at=None, resume=None):
    torch.multiprocessing.start_processes(work, (job, dies_at, resume), 2, start_method="fork")


def accumulate(job, dies_at=None, resume=None):
    """One script for both kinds of loader. An epoch's 5 steps don't fill its last accumulation."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if job == "torch":
        train = DataLoader(np.arange(40), 4, sampler=Rows())
        validation = DataLoader([{"data": float(row)} for row in range(9)], 4)
    else:
        ranks = {"rank": accelerator.process_index, "world_size": 2}
        train = Loader(fl.open("rows.npy"), 4, shuffle=True, seed=1, drop_last=True, **ranks)
        validation = loaders()[1]
        accelerator.register_for_checkpointing(train)
    model, optimizer, train, validation = accelerator.prepare(model, optimizer, train, validation)
    updates = EPOCHS * -(-len(train) // 2)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer.optimizer, lambda n: 1 - n / updates)
    accelerator.register_for_checkpointing(scheduler)
    if resume:
        accelerator.load_state(resume)
    steps = 0
    for epoch in range(train.epoch if resume else 0, EPOCHS):
        train.set_epoch(epoch)
        for rows in train:
            with accelerator.accumulate(model):
                accelerator.backward(model(rows.float()[:, None]).mean())
                optimizer.step()
                optimizer.zero_grad()
            rate, weight = scheduler.get_last_lr()[0], model.module.weight.item()
            note(job, "steps", [rows.tolist(), rate, accelerator.sync_gradients, weight])
            if accelerator.sync_gradients:
                scheduler.step()
            if (steps := steps + 1) == dies_at:
                accelerator.save_state(job)
                die_together()
        gathered = [accelerator.gather_for_metrics(batch["data"]).tolist() for batch in validation]
        note(job, "validation", gathered)


def meshes(job):
    def first(what, **options):
        with noting_errors(job, what):
            note(
                job,
                what,
                next(iter(Loader(fl.open("rows.npy"), 2, drop_last=True, **options))).tolist(),
            )

    dist.new_group([0, 1])
    first("second-world")
    Accelerator(cpu=True)
    with noting_errors(job, "length"):
        note(job, "length", len(loaders()[0]))
    note(job, "listed", len(list(loaders()[0])))
    AcceleratorState._reset_state()
    # An Accelerator refuses a mesh of processors, but its state takes the configuration.
    config = {"parallelism_config": ParallelismConfig(tp_size=2), "_from_accelerator": True}
    AcceleratorState(cpu=True, dynamo_plugin=TorchDynamoPlugin(), **config)
    first("accelerate")
    AcceleratorState._reset_state()
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    first("bare")
    first("mesh", group=mesh["dp"])
    first("group", group=mesh.get_group("dp"))
    first("world", group=dist.group.WORLD)
    first("whole-mesh", group=mesh)
    first("both", group=mesh["dp"], rank=0)


if __name__ == "__main__":
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    run("whole")
    for job, step in {"middle": 7, "last-step": 10}.items():
        with contextlib.suppress(torch.multiprocessing.ProcessExitedException):
            run(f"{job}-killed", dies_at=step)
        run(f"{job}-resumed", resume=f"{job}-killed")
    on_two_ranks(meshes, "meshes")
    on_two_ranks(accumulate, "torch")
    on_two_ranks(accumulate, "fastload")
    for step in (7, 10):
        on_two_ranks(accumulate, f"{step}-killed", step)
        on_two_ranks(accumulate, f"{step}-resumed", None, f"{step}-killed")
