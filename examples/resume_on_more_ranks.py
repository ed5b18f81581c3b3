"""Kill a 2-rank job in mid-epoch, resume it on 3 ranks, and deliver every record exactly once.

    python examples/resume_on_more_ranks.py [FOLDER]

The shards are uneven, and the batch size changes too. `train` is the part to copy; the rest stands
in for a cluster's scheduler. Name a folder to keep the shards and the checkpoint. Linux or macOS.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import torch.distributed as dist

import fastload as fl
from fastload.torch import Loader

SHARD_SIZES = [500, 300, 170, 230]
STEPS_BEFORE_KILL = 5


def train(folder: Path, batch_size: int, kill_me: Event | None) -> None:
    """Finish the epoch, from the checkpoint if there is one."""
    dataset = fl.open(str(folder / "*.tfrecord"))
    # Rank and world size come from torch.distributed. Real training passes drop_last=True, since
    # an empty last batch makes a loss NaN; here every record has to count.
    loader = Loader(dataset, batch_size, shuffle=True, seed=0, drop_last=False)

    steps = []  # stands in for the model: the ids that each rank was given at each step
    checkpoint = folder / "checkpoint.json"
    if checkpoint.exists():
        saved = json.loads(checkpoint.read_text())
        loader.load_state_dict(saved["loader"])
        steps = saved["steps"]

    for batch in loader:
        step = [None] * dist.get_world_size()
        dist.all_gather_object(step, batch["id"].tolist())
        steps.append(step)

        if dist.get_rank() == 0:  # the loader's state is the same on every rank
            draft = checkpoint.with_suffix(".tmp")
            draft.write_text(json.dumps({"loader": loader.state_dict(), "steps": steps}))
            draft.replace(checkpoint)

        if kill_me and len(steps) == STEPS_BEFORE_KILL:
            dist.barrier()
            if dist.get_rank() == 0:
                kill_me.set()
            time.sleep(60)  # the kill comes with batches prefetched but not delivered


def run_rank(rank: int, ranks: int, folder: Path, batch_size: int, kill_me: Event | None) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    meeting_point = (folder / f"job-of-{ranks}").as_uri()
    dist.init_process_group("gloo", meeting_point, rank=rank, world_size=ranks)
    train(folder, batch_size, kill_me)
    dist.destroy_process_group()


def run_job(folder: Path, *, ranks: int, batch_size: int, kill: bool) -> list[int]:
    """Run one process for each rank, and return the ids delivered so far in the epoch."""
    context = multiprocessing.get_context("spawn")
    kill_me = context.Event() if kill else None
    processes = [
        context.Process(target=run_rank, args=(rank, ranks, folder, batch_size, kill_me))
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    if kill_me:
        kill_me.wait(timeout=120)
        for process in processes:
            process.kill()  # SIGKILL: no chance to tidy up
    for process in processes:
        process.join()

    steps = json.loads((folder / "checkpoint.json").read_text())["steps"]
    delivered = [record for step in steps for batch in step for record in batch]
    codes = [process.exitcode for process in processes]
    print(f"{ranks} ranks, exit codes {codes}: {len(delivered):,} records delivered so far")
    return delivered


def main() -> None:
    parser = argparse.ArgumentParser(description="Kill a job on 2 ranks and resume it on 3.")
    parser.add_argument("folder", nargs="?", type=Path, help="a new or empty folder to work in")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.folder or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            parser.error(f"{folder} is not empty")
        ids = np.arange(sum(SHARD_SIZES))
        for shard, part in enumerate(np.split(ids, np.cumsum(SHARD_SIZES)[:-1])):
            fl.save(folder / f"train-{shard}.tfrecord", {"id": part})

        run_job(folder, ranks=2, batch_size=32, kill=True)
        delivered = run_job(folder, ranks=3, batch_size=24, kill=False)

    if sorted(delivered) != ids.tolist():
        sys.exit("Some records were lost or repeated.")
    print(f"Each of the {len(ids):,} records was delivered exactly once.")


if __name__ == "__main__":
    main()
