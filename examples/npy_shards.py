"""Load 200 npy shards of uneven length into one array that you allocated."""

import tempfile
from pathlib import Path

import numpy as np

import fastload as fl


def main() -> None:
    rng = np.random.default_rng(0)
    shards = [rng.random((10 + k % 5, 16), "float32") for k in range(200)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for k, shard in enumerate(shards):
            np.save(folder / f"shard-{k}.npy", shard)

        pattern = folder / "shard-*.npy"  # Sorted naturally: shard-2 precedes shard-10.
        with fl.open(pattern) as ds:  # Gives the shape without loading the data.
            dtype, record_shape = ds.schema
            out = np.empty((len(ds), *record_shape), dtype)
        print(f"allocated {out.shape} {out.dtype}")
        fl.load(pattern, out=out)

    assert np.array_equal(out, np.concatenate(shards))
    print(f"filled it from {len(shards)} shards, equal to np.concatenate's result")


if __name__ == "__main__":
    main()
