"""Train from Parquet shards as the Hugging Face Hub ships them, through a kill and a resume.

    python examples/train_from_parquet.py                         # writes shards, and trains
    python examples/train_from_parquet.py --write FOLDER          # only writes them
    python examples/train_from_parquet.py --source s3://bucket/data

The shards are Fashion-MNIST as PNGs, written by `datasets`. They are shuffled globally where they
lie. A job of 2 ranks is killed in mid-epoch, and one of 3 finishes it. `train` is the part to copy;
the rest stands in for a cluster's scheduler. Linux or macOS.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import fastload as fl
from fastload.torch import Loader

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "shoe", "bag", "boot"]
RECORDS, SHARDS = 12_000, 4
# The records of one step, over all ranks. It divides RECORDS, so drop_last drops nothing.
STEP, STEPS_BEFORE_KILL = 120, 40
DECODE = fl.Image(28, mode="L", convert=fl.Convert("float32", divide=255, mean=0.29, std=0.35))


def write_shards(folder: Path) -> None:
    import datasets
    import PIL.Image

    pixels = fl.load(FASHION_MNIST / "train-images-idx3-ubyte.gz", rows=slice(RECORDS))
    labels = fl.load(FASHION_MNIST / "train-labels-idx1-ubyte.gz", rows=slice(RECORDS))
    images = [PIL.Image.fromarray(each) for each in pixels]
    table = datasets.Dataset.from_dict({"id": range(RECORDS), "image": images, "label": labels})
    table = table.cast_column("label", datasets.ClassLabel(names=CLASSES))
    for k in range(SHARDS):
        table.shard(SHARDS, k).to_parquet(folder / f"train-{k:05}-of-{SHARDS:05}.parquet")


def train(source: str, checkpoint: Path, kill_me: Event | None) -> None:
    """Finish the epoch, from the checkpoint if there is one."""
    dataset = fl.open(source, convert={"image": DECODE})
    assert dataset.classes
    loader = Loader(dataset, STEP // dist.get_world_size(), shuffle=True, seed=0, drop_last=True)
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, len(dataset.classes))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    parts: dict[str, Any] = {"loader": loader, "model": model, "optimiser": optimiser}

    log = []  # For each step, each rank's ids and the number that it classified rightly.
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        log = saved["log"]

    for batch in loader:
        scores = model(batch["image"])
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores, batch["label"]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()

        step = [None] * dist.get_world_size()
        right = int((scores.argmax(1) == batch["label"]).sum())
        dist.all_gather_object(step, (batch["id"].tolist(), right))
        log.append(step)
        if len(log) % 20 == 0 and dist.get_rank() == 0:
            draft = checkpoint.with_suffix(".tmp")
            torch.save(
                {name: part.state_dict() for name, part in parts.items()} | {"log": log}, draft
            )
            draft.replace(checkpoint)
        if kill_me and len(log) == STEPS_BEFORE_KILL + 5:
            kill_me.set()  # These five steps are lost, and the next job takes them again.
            time.sleep(60)


def run_rank(rank: int, ranks: int, source: str, folder: Path, kill_me: Event | None) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    torch.set_num_threads(1)
    meeting_point = (folder / f"job-of-{ranks}").as_uri()
    dist.init_process_group("gloo", meeting_point, rank=rank, world_size=ranks)
    train(source, folder / "checkpoint.pt", kill_me)
    dist.destroy_process_group()


def run_job(source: str, folder: Path, *, ranks: int, kill: bool) -> None:
    context = multiprocessing.get_context("spawn")
    kill_me = context.Event() if kill else None
    processes = [
        context.Process(target=run_rank, args=(rank, ranks, source, folder, kill_me))
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    if kill_me:
        kill_me.wait(timeout=200)
        for process in processes:
            process.kill()
    for process in processes:
        process.join()
    print(f"{ranks} ranks, exit codes {[process.exitcode for process in processes]}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train from Parquet, through a kill and a resume.")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="only write the shards")
    parser.add_argument("--source", help="a folder or a URL with shards that were written before")
    args = parser.parse_args()
    if not args.source and not FASHION_MNIST.is_dir():
        parser.error(f"{FASHION_MNIST} is missing: install dataset-fashion-mnist")
    if args.write:
        write_shards(args.write)
        return

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = args.source or str(folder / "data")
        if not args.source:
            write_shards(Path(source))
        run_job(source, folder, ranks=2, kill=True)
        run_job(source, folder, ranks=3, kill=False)
        log = torch.load(folder / "checkpoint.pt")["log"]

    if sorted(k for step in log for ids, _ in step for k in ids) != list(range(RECORDS)):
        sys.exit("Some records were lost or repeated.")
    accuracy = sum(right for step in log[-20:] for _, right in step) / (20 * STEP)
    print(f"Each of the {RECORDS:,} records was trained on once.")
    print(f"Accuracy on the last 20 batches, before each was trained on: {accuracy:.0%}")


if __name__ == "__main__":
    main()
