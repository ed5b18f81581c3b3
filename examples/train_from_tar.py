"""Train a small network from tar shards of JPEGs, with a checkpoint that it can resume from.

    sudo apt install dataset-fashion-mnist
    python examples/train_from_tar.py --write shards
    python examples/train_from_tar.py "shards/train-{0..5}.tar" shards/t10k-0.tar

The first command saves Fashion-MNIST as WebDataset shards. The second takes any source, so the
shards may as well be URLs. With --checkpoint, a run that was stopped goes on from its last save,
with the very batches and crops that it would have had.
"""

import argparse
import io
import tarfile
from pathlib import Path

import PIL.Image
import torch
from torch import nn

import fastload as fl
from fastload.torch import Loader

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SHARD_LENGTH, SAVE_EVERY = 10_000, 100
NORMALISE = fl.Convert("float32", divide=255, mean=0.286, std=0.353)
AUGMENT = fl.Image(28, crop="random", pad=1, flip=True, mode="L", convert=NORMALISE)
DECODE = fl.Image(28, mode="L", convert=NORMALISE)


def write_shards(folder: Path, split: str, most: int | None) -> None:
    """A sample is a run of members with one stem, as any tool that writes WebDataset has it."""
    images = fl.load(FASHION_MNIST / f"{split}-images-idx3-ubyte.gz", rows=slice(most))
    labels = fl.load(FASHION_MNIST / f"{split}-labels-idx1-ubyte.gz", rows=slice(most))
    folder.mkdir(parents=True, exist_ok=True)
    for shard, start in enumerate(range(0, len(images), SHARD_LENGTH)):
        with tarfile.open(folder / f"{split}-{shard}.tar", "w") as tar:
            for k in range(start, min(start + SHARD_LENGTH, len(images))):
                PIL.Image.fromarray(images[k]).save(jpeg := io.BytesIO(), "JPEG", quality=95)
                for extension, data in ("jpg", jpeg.getvalue()), ("cls", b"%d" % labels[k]):
                    member = tarfile.TarInfo(f"{k:05}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def open_shards(source: str, image: fl.Image) -> fl.Dataset:
    return fl.open(source, fields=["jpg", "cls"], convert={"jpg": image}, bounds={"cls": (0, 9)})


@torch.no_grad()
def accuracy(model: nn.Module, dataset: fl.Dataset) -> float:
    correct = 0
    for batch in Loader(dataset, 1000):
        correct += int((model(batch["jpg"]).argmax(dim=1) == batch["cls"]).sum())
    return correct / len(dataset)


def train(training: fl.Dataset, test: fl.Dataset, epochs: int, checkpoint: Path | None) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # enough for so small a network, and it leaves a core to the loader
    model = nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 10),
    )
    optimizer = torch.optim.Adam(model.parameters())
    loader = Loader(training, 64, shuffle=True, seed=0)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    def save() -> None:
        if checkpoint:
            # The old checkpoint stays whole until the new one is.
            partial = checkpoint.with_name(f"{checkpoint.name}.partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(checkpoint)

    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        print(f"resumed after {loader.epoch} epochs and {loader.state_dict()['position']} images")

    for epoch in range(loader.epoch, epochs):
        optimizer.param_groups[0]["lr"] = 4e-3 / 2**epoch
        for step, batch in enumerate(loader, 1):
            loss = nn.functional.cross_entropy(model(batch["jpg"]), batch["cls"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % SAVE_EVERY == 0:
                save()
        save()
        print(f"epoch {epoch + 1}: test accuracy {accuracy(model, test):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network from tar shards of JPEGs.")
    parser.add_argument("train", nargs="?", help="the training shards: a path, a pattern or a URL")
    parser.add_argument("test", nargs="?", help="the test shards")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="first make the shards there")
    parser.add_argument("--most", type=int, help="write no more than this many images of a split")
    args = parser.parse_args()
    if not (args.test or (args.write and not args.train)):
        parser.error("name the training and the test shards, or make them with --write")
    if args.write:
        if not FASHION_MNIST.is_dir():
            parser.error(f"{FASHION_MNIST} is missing: install dataset-fashion-mnist")
        for split in "train", "t10k":
            write_shards(args.write, split, args.most)
    if args.test:
        with open_shards(args.train, AUGMENT) as training, open_shards(args.test, DECODE) as test:
            train(training, test, args.epochs, args.checkpoint)


if __name__ == "__main__":
    main()
