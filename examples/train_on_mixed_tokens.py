"""Train a tiny language model on a mix of two corpora, kill it, and resume on more ranks.

    python examples/train_on_mixed_tokens.py [WEB.idx CODE.idx]

The corpora are Megatron files, on disk or in a bucket; without them, two are made up. They are
split, shuffled, packed and mixed as they are read, with no preparation step. `train` is the part
to copy, and the rest stands in for a cluster's scheduler. Linux or macOS.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import zlib
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import fastload as fl
from fastload.torch import Loader

VOCABULARY, CONTEXT = 256, 32
GLOBAL_BATCH, STEPS, STEPS_BEFORE_KILL = 24, 60, 25


def mixture(corpora: list[str]) -> fl.Dataset:
    sources = []
    for name in corpora:
        training, _validation = fl.open(name, convert="int64").split([0.99, 0.01])
        # One more token than the context, for the targets.
        sources.append(training.shuffled().pack(CONTEXT + 1, step=CONTEXT))
    return fl.mix(sources, [0.7, 0.3], length=STEPS * GLOBAL_BATCH).numbered()


def train(corpora: list[str], checkpoint: Path, kill_me: Event | None) -> None:
    """Finish the run, from the checkpoint if there is one."""
    loader = Loader(mixture(corpora), GLOBAL_BATCH // dist.get_world_size(), drop_last=True)
    model = nn.Sequential(nn.Embedding(VOCABULARY, 32), nn.Linear(32, VOCABULARY))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}
    log = []  # for each step: the loss, and each rank's rows with a checksum of their tokens
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        log = saved["log"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    parallel = nn.parallel.DistributedDataParallel(model)
    for batch in loader:
        inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
        loss = nn.functional.cross_entropy(parallel(inputs).transpose(1, 2), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        seen = [None] * dist.get_world_size()
        sums = [zlib.crc32(row) for row in batch["tokens"].numpy()]
        dist.all_gather_object(seen, list(zip(batch["row"].tolist(), sums, strict=True)))
        log.append((loss.item(), seen))
        if dist.get_rank() == 0:  # The loader's state is the same on every rank.
            draft = checkpoint.with_suffix(".tmp")
            torch.save(
                {name: part.state_dict() for name, part in parts.items()} | {"log": log}, draft
            )
            draft.replace(checkpoint)
        if kill_me and len(log) == STEPS_BEFORE_KILL:
            dist.barrier()
            kill_me.set()
            time.sleep(60)


def run_rank(
    rank: int, ranks: int, corpora: list[str], folder: Path, kill_me: Event | None
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / f"group-of-{ranks}"), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    train(corpora, folder / "checkpoint.pt", kill_me)
    dist.barrier()
    dist.destroy_process_group()


def run_job(ranks: int, corpora: list[str], folder: Path, kill: bool) -> None:
    context = multiprocessing.get_context("spawn")
    kill_me = context.Event() if kill else None
    jobs = [(rank, ranks, corpora, folder, kill_me) for rank in range(ranks)]
    processes = [context.Process(target=run_rank, args=job, daemon=True) for job in jobs]
    for process in processes:
        process.start()
    while kill_me and not kill_me.wait(0.1) and all(p.is_alive() for p in processes):
        pass
    for process in processes:
        process.kill() if kill else process.join()


def made_up_corpora(folder: Path) -> list[str]:
    """In one, each token is the last plus 1. In the other, which has its own tokens, plus 3."""
    rng = np.random.default_rng(0)
    for name, first, step in (("web", 0, 1), ("code", 128, 3)):
        lengths = rng.integers(10, 200, 1000)
        offsets = np.concatenate([[0], lengths.cumsum()])
        tokens = (
            first
            + (np.arange(offsets[-1]) * step + rng.integers(128, size=1000).repeat(lengths)) % 128
        )
        fl.save(folder / name, fl.Ragged(tokens.astype("uint16"), offsets), format="megatron")
    return [str(folder / "web.idx"), str(folder / "code.idx")]


def main(folder: Path) -> None:
    corpora = sys.argv[1:] or made_up_corpora(folder)
    run_job(2, corpora, folder, kill=True)
    run_job(3, corpora, folder, kill=False)
    log = torch.load(folder / "checkpoint.pt")["log"]
    for ranks in (2, 3):
        print(f"{sum(len(seen) == ranks for _, seen in log)} steps on {ranks} ranks")
    records = [record for _, seen in log for rank in seen for record in rank]
    if [row for row, _ in records] != list(range(STEPS * GLOBAL_BATCH)):
        sys.exit("a record was lost or repeated")
    print(f"each of {len(records)} records once, with checksum {zlib.crc32(np.array(records)):08x}")
    print(f"loss from {log[0][0]:.2f} to {log[-1][0]:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
