"""What the training scripts beside this file share. They run in the test's own folder."""

import json
import os
import signal

import numpy as np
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
