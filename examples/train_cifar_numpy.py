"""Train a softmax classifier in plain numpy, straight from files in CIFAR-10's layout."""

import tempfile
from pathlib import Path

import numpy as np

import fastload as fl

CLASSES, PIXELS = 10, 3 * 32 * 32
CONVERT = {"image": fl.Convert("float32", divide=255, mean=0.5, std=0.25), "label": "int64"}


def write_files(folder: Path) -> None:
    """Each record is a label byte, then its class's pattern under heavy noise."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 32, (CLASSES, PIXELS))
    for name in "data_batch_1.bin", "data_batch_2.bin", "test_batch.bin":
        labels = rng.integers(0, CLASSES, 300)
        images = patterns[labels] + rng.integers(0, 224, (300, PIXELS))
        np.column_stack([labels, images]).astype("uint8").tofile(folder / name)


def train(ds: fl.Dataset) -> np.ndarray:
    weights = np.zeros((PIXELS, CLASSES), "float32")
    batches = ds.batches(50, shuffle=True, seed=0)  # Made once, so each loop has a new order.
    for epoch in range(3):
        losses = []
        for batch in batches:
            x, labels = batch["image"].reshape(-1, PIXELS), batch["label"]
            logits = x @ weights
            p = np.exp(logits - logits.max(axis=1, keepdims=True))
            p /= p.sum(axis=1, keepdims=True)
            correct = np.arange(len(x)), labels
            losses.append(-np.log(p[correct]).mean())
            p[correct] -= 1
            weights -= 0.01 * x.T @ p / len(x)
        print(f"epoch {epoch}: {len(losses)} steps, loss {np.mean(losses):.2f}")
    return weights


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder)
        with fl.open(folder / "data_batch_*.bin", convert=CONVERT) as ds:
            weights = train(ds)
        test = fl.load(folder / "test_batch.bin", convert=CONVERT)

    predicted = (test["image"].reshape(-1, PIXELS) @ weights).argmax(axis=1)
    accuracy = np.mean(predicted == test["label"])
    assert accuracy > 0.9
    print(f"accuracy on {len(predicted)} test images: {accuracy:.0%}")


if __name__ == "__main__":
    main()
