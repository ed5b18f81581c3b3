"""The objects that the golden pickles hold, and the files that those refer to.

Run as a program with release 0.1.0 (commit 2899707) installed, it writes the pickles. They are
never written again: a later release adds pickles of its own beside them.
"""

import gzip
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import fastload as fl

HERE = Path(__file__).parent.absolute()
# A pickled dataset remembers when its files were last modified.
MODIFIED = 1_700_000_000
SIZED = [("n", "u1"), ("values", "u1", ("n",))]


def lay_out_files():
    """Put the data files in the working directory."""
    for name in ("npy", "npz", "tfrecord", "tfrecord-raw", "cifar10", "fvecs"):
        shutil.copy(HERE.parent / f"sample.{name}", f"sample.{name}")
    shutil.copy("sample.cifar10", "test_batch.bin")
    shutil.copy(HERE / "tokens.gz", "tokens.gz")
    Path("tokens.bin").write_bytes(gzip.decompress(Path("tokens.gz").read_bytes()))
    for path in Path().iterdir():
        os.utime(path, (MODIFIED, MODIFIED))


def caught(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except (ValueError, AssertionError) as error:
        return error


def changed_file_error():
    shutil.copy("sample.npy", "gone.npy")
    with fl.open("gone.npy") as ds:
        Path("gone.npy").write_bytes(b"other")
        return caught(ds.take, [0])


def begun(batches):
    batches.set_epoch(3)
    batches.load_state_dict(batches.state_dict() | {"position": 1})
    return batches


def one_field():
    from fastload.dask import to_array

    graph = to_array(fl.open("sample.cifar10", format="cifar10"), field="label").dask
    return next(value for value in dict(graph).values() if isinstance(value, fl.Dataset))


def example():
    features = {
        "label": fl.Feature("int16"),
        "name": fl.Feature(bytes),
        "weight": fl.Feature("float32", (2,), default=[1, 2]),
    }
    return fl.Example(features, lists={"steps": fl.Feature("float32", (None,))})


def tokens(name, **options):
    return fl.open(name, format=fl.Layout("<u2"), **options)


SAMPLES = {
    "dataset-npy": lambda: fl.open("sample.npy", bounds=(-5, 1e11), threads=1),
    "dataset-mapped": lambda: fl.open(["sample.fvecs"] * 2, mmap=True, on_error="skip"),
    "dataset-npz": lambda: fl.open("sample.npz", fields="y", convert="int64"),
    "dataset-gzip": lambda: tokens("tokens.gz", compression="gzip"),
    "dataset-inferred": lambda: fl.open("sample.tfrecord"),
    "dataset-declared": lambda: fl.open("sample.tfrecord", format=example(), fields=["weight"]),
    "dataset-payloads": lambda: fl.open("sample.tfrecord-raw", format="tfrecord-raw"),
    "dataset-bytes": lambda: fl.open(bytes([2, 7, 8, 1, 9]), format=fl.Layout(SIZED)),
    "dataset-array": lambda: fl.open(np.arange(6).reshape(3, 2), convert=fl.Convert("f4", mean=1)),
    "dataset-ragged": lambda: fl.open(fl.Ragged([1, 2, 3], [0, 2, 3])),
    "dataset-dict": lambda: fl.open({"x": "sample.npy", "y": np.array([True, False])}),
    "windows": lambda: tokens("tokens.bin", convert="int64").windows(4, step=3),
    "windows-of-windows": lambda: fl.open(np.arange(9)).windows(2).windows(2, step=1),
    "batches": lambda: begun(fl.open("sample.tfrecord").batches(1, shuffle=True, seed=5)),
    "batches-ragged": lambda: begun(fl.open(fl.Strings(b"abc", [0, 1, 2, 3])).batches(2)),
    "batches-sized": lambda: begun(
        fl.open(bytes([2, 7, 8, 1, 9]), format=fl.Layout(SIZED)).batches(1, shuffle="blocks")
    ),
    "batches-payloads": lambda: fl.open("sample.tfrecord-raw", format="tfrecord-raw").batches(2),
    "layout": lambda: fl.Layout(
        [("tag", "u1"), ("xy", ">f8", 2)], header=[("n", "<u4")], count="n", align=True
    ),
    "layout-sized": lambda: fl.Layout(SIZED, header=3),
    "layout-dtype": lambda: fl.Layout(np.dtype([("a", "u1"), ("b", "<i4")], align=True)),
    "example": example,
    "feature": lambda: fl.Feature("uint8", (2, 2), raw=True),
    "convert": lambda: fl.Convert("float32", divide=255, mean=[1, 2, 3], std=0.5, axis=-1),
    "ragged": lambda: fl.Ragged(fl.Strings(b"a\0bc", [0, 2, 2, 4]), [0, 1, 3]),
    "report": lambda: fl.verify(Path("sample.fvecs").read_bytes()[:-1], format="fvecs"),
    "cifar10": lambda: fl.datasets.CIFAR10(".", train=False),
    "error-format": lambda: caught(fl.load, "sample.npy", format="fvecs"),
    "error-limit": lambda: caught(fl.load, "sample.npy", max_bytes=1),
    "error-check": lambda: caught(fl.load, "sample.npy", bounds=(0, 1)),
    "error-truncated": lambda: caught(fl.load, Path("tokens.gz").read_bytes()[:12], format="npy"),
    "error-changed": changed_file_error,
    "warning": lambda: fl.DataLossWarning("skipped 1 record"),
    # This one is last because importing dask makes errors pickle with their tracebacks.
    "dataset-one-field": one_field,
}

if __name__ == "__main__":
    (HERE / "tokens.gz").write_bytes(gzip.compress(np.arange(11, dtype="<u2").tobytes(), mtime=0))
    os.environ["FASTLOAD_CACHE"] = "cache"
    os.chdir(tempfile.mkdtemp())
    lay_out_files()
    # Without a working directory the pickles hold relative paths, and so open anywhere.
    with mock.patch("os.getcwd", str):
        for name, make in SAMPLES.items():
            (HERE / f"{name}.pickle").write_bytes(pickle.dumps(make(), protocol=4))
