"""Train a small network on Fashion-MNIST, straight from its gzipped IDX files.

    sudo apt install dataset-fashion-mnist
    python examples/train_fashion_mnist.py [FOLDER]

MNIST and KMNIST have the same file names, so their folders work too.
"""

import argparse
from pathlib import Path

import torch
from torch import nn

import fastload as fl
from fastload.torch import Loader


def open_split(folder: Path, split: str) -> fl.Dataset:
    """Pair images with labels. Pixels stay bytes on disk, and are scaled as each batch is read."""
    return fl.open(
        {
            "image": folder / f"{split}-images-idx3-ubyte.gz",
            "label": folder / f"{split}-labels-idx1-ubyte.gz",
        },
        convert={
            "image": fl.Convert("float32", divide=255, mean=0.286, std=0.353),
            "label": "int64",
        },
        bounds={"label": (0, 9)},
    )


@torch.no_grad()
def accuracy(model: nn.Module, dataset: fl.Dataset) -> float:
    correct = 0
    for batch in Loader(dataset, 1000):
        correct += int((model(batch["image"]).argmax(dim=1) == batch["label"]).sum())
    return correct / len(dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on Fashion-MNIST.")
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is missing: install dataset-fashion-mnist, or name a folder")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # enough for so small a network, and it leaves a core to the loader
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)

    with open_split(args.folder, "train") as train, open_split(args.folder, "t10k") as test:
        loader = Loader(train, 128, shuffle=True, seed=0)
        for epoch in range(1, args.epochs + 1):
            for batch in loader:  # each loop is one epoch, in a new order
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            schedule.step()
            print(f"epoch {epoch}: test accuracy {accuracy(model, test):.1%}")


if __name__ == "__main__":
    main()
