"""Accelerate jobs on two ranks. They fork from one launch, since the imports are slow."""

import contextlib
import os

import torch
from accelerate import Accelerator
from jobs import EPOCHS, die_together, loaders, meet, note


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


if __name__ == "__main__":
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    run("whole")
    for job, step in {"middle": 7, "last-step": 10}.items():
        with contextlib.suppress(torch.multiprocessing.ProcessExitedException):
            run(f"{job}-killed", dies_at=step)
        run(f"{job}-resumed", resume=f"{job}-killed")
