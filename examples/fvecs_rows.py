"""Read a range of rows from an fvecs file, without loading the rest."""

import tempfile
from pathlib import Path

import numpy as np

import fastload as fl


def write_file(path: Path, vectors: np.ndarray) -> None:
    """Each row is an int32 dimension, then that many float32 values."""
    count, dimension = vectors.shape
    rows = np.empty(count, [("d", "<i4"), ("values", "<f4", (dimension,))])
    rows["d"], rows["values"] = dimension, vectors
    rows.tofile(path)


def main() -> None:
    vectors = np.random.default_rng(0).random((5000, 128), "float32")
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "base.fvecs"
        write_file(path, vectors)

        part = fl.load(path, rows=slice(1000, 1250))
        assert np.array_equal(part, vectors[1000:1250])
        print(f"rows 1000 to 1249: {part.shape} {part.dtype}")

        with fl.open(path) as ds:  # For many reads, open the file once and index it.
            last = ds[-100:]
            assert np.array_equal(last, vectors[-100:])
            print(f"the last 100 of {len(ds)}: {last.shape} {last.dtype}")


if __name__ == "__main__":
    main()
