"""Sample inputs and next-token targets for a language model from a flat file of uint16 tokens."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import fastload as fl

CONTEXT, BATCH_SIZE, STEPS = 128, 8, 20


def main() -> None:
    starts: set[int] = set()
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "train.bin"
        np.arange(50_000, dtype="<u2").tofile(path)  # Each token is its own position.

        with fl.open(path, format=fl.Layout("<u2"), convert="int64") as tokens:
            windows = tokens.windows(CONTEXT + 1, step=1)  # One more token, for the targets.
            print(f"{len(tokens)} tokens give {len(windows)} windows")

            # Keep one iterator: a new one would start the same epoch again.
            for batch in islice(windows.batches(BATCH_SIZE, shuffle=True, seed=0), STEPS):
                inputs, targets = batch[:, :-1], batch[:, 1:]
                assert np.array_equal(targets, inputs + 1)
                starts.update(inputs[:, 0].tolist())

    assert len(starts) == STEPS * BATCH_SIZE
    print(f"inputs {inputs.shape} and targets {targets.shape}, {inputs.dtype}")
    print(f"{STEPS} steps drew {len(starts)} different windows")


if __name__ == "__main__":
    main()
