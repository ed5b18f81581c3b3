"""Checks an installed fastload. install.sh runs it in a fresh venv, away from the checkout."""

import sys
from pathlib import Path

import numpy as np

import fastload as fl

package = Path(fl.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").is_file()
kernels = [path.stem for path in Path(__file__).parents[2].glob("fastload/_kernels/*.pyx")]
assert kernels
for kernel in kernels:
    for suffix in (".pyi", ".abi3.so"):
        assert (package / "_kernels" / f"{kernel}{suffix}").is_file(), f"no {kernel}{suffix}"

pixels = np.arange(240, dtype="u1").reshape(10, 24)
np.save("pixels.npy", pixels)
scaled = fl.load("pixels.npy", convert=fl.Convert("float32", divide=255))
np.testing.assert_array_equal(scaled, pixels.astype("f4") / 255, strict=True)

fl.save("labels.tfrecord", {"label": np.arange(10)})
np.testing.assert_array_equal(fl.load("labels.tfrecord")["label"], np.arange(10))
