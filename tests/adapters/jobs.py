"""What the training scripts beside this file share. They run in the test's own folder."""

import contextlib
import json
import os
import signal

import numpy as np
import torch
import torch.distributed as dist

import fastload as fl
from fastload.torch import Loader

EPOCHS = 3


def loaders():
    """On two ranks, training has 5 steps, and validation's last step has no record for rank 1."""
    train = Loader(fl.open("rows.npy"), 4, shuffle=True, seed=1, drop_last=True)
    return train, Loader(fl.open(np.arange(9.0)), 4, pad_last=True)


def meet(job, rank, world_size):
    # torch's TCP store listens on every interface, so the ranks meet in a file instead.
    meeting = "file://" + os.path.abspath(f"{job}.group")
    dist.init_process_group("gloo", meeting, rank=rank, world_size=world_size)


def note(job, what, value):
    with open(f"{job}.{what}.{dist.get_rank()}", "a") as file:
        print(json.dumps(value), file=file)


def die_together():
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


class Rows(torch.utils.data.Sampler):
    """Gives torch's DataLoader the order that the training loader has in each epoch."""

    epoch = 0

    def __init__(self, length=40):
        self.length = length

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.length

    def __iter__(self):
        whole = fl.open(np.arange(self.length)).batches(
            self.length, shuffle=True, seed=1, world_size=1
        )
        whole.set_epoch(self.epoch)
        return iter(next(iter(whole)).tolist())


def on_two_ranks(work, job, *arguments):
    """Fork two ranks that meet and run `work(job, *arguments)`. It may kill them."""

    def rank_main(rank):
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2"
        )
        meet(job, rank, 2)
        work(job, *arguments)
        dist.barrier()
        # Destroying a gloo group just after a gather can deadlock inside torch.
        os._exit(0)

    try:
        torch.multiprocessing.start_processes(rank_main, (), 2, start_method="fork")
    except torch.multiprocessing.ProcessExitedException as error:
        if error.signal_name != "SIGKILL":
            raise


@contextlib.contextmanager
def noting_errors(job, what="error"):
    try:
        yield
    except (TypeError, ValueError) as error:
        note(job, what, str(error))
