"""Uses an installed fastload as a new user would, in an empty folder away from the checkout.

install.sh runs this in a fresh environment: as `installed.py package numpy` while that has only
numpy, and as `installed.py images` once it also has that extra.
"""

import io
import json
import os
import re
import socket
import struct
import sys
import tarfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import fastload as fl

SOURCES = Path(__file__).resolve().parents[2] / "fastload"


def package_is_whole():
    package = Path(fl.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
    kernels = list(SOURCES.glob("_kernels/*.pyx"))
    assert kernels
    wanted = [SOURCES / "py.typed", *SOURCES.rglob("*.py")]
    wanted += [kernel.with_suffix(suffix) for kernel in kernels for suffix in (".pyi", ".abi3.so")]
    missing = [path for path in wanted if not (package / path.relative_to(SOURCES)).is_file()]
    assert not missing, missing


def records_load():
    pixels = np.arange(240, dtype="u1").reshape(10, 24)
    np.save("pixels.npy", pixels)
    scaled = fl.load("pixels.npy", convert=fl.Convert("float32", divide=255))
    assert_array_equal(scaled, pixels.astype("f4") / 255, strict=True)

    fl.save("labels.tfrecord", {"label": np.arange(10)})
    assert_array_equal(fl.load("labels.tfrecord")["label"], np.arange(10))


def tokens_are_packed_into_batches():
    documents = fl.Ragged(np.arange(384, dtype="uint16"), range(0, 385, 24))
    fl.save("web", documents, format="megatron")
    rows = fl.open("web.idx", convert="int64").pack(32)
    tokens = np.concatenate([batch["tokens"] for batch in rows.batches(4, shuffle=True, seed=0)])
    assert_array_equal(tokens[tokens[:, 0].argsort()], np.arange(384).reshape(12, 32), strict=True)


def write_bfloat16_checkpoint():
    """Write model.safetensors, and return its one tensor, which bfloat16 holds exactly."""
    weight = np.arange(12, dtype="<f4").reshape(3, 4)
    header = json.dumps({"weight": {"dtype": "BF16", "shape": [3, 4], "data_offsets": [0, 24]}})
    upper_halves = weight.view("<u2")[:, 1::2].tobytes()
    with open("model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header.encode() + upper_halves)
    return weight


def weights_fill_arrays():
    weight = write_bfloat16_checkpoint()
    state = {"weight": np.zeros((3, 4), "float32")}
    fl.load("model.safetensors", convert="float32", out=state)
    assert_array_equal(state["weight"], weight)


def write_shard(extension, images):
    """Write train-0.tar, with each image's position as its class."""
    with tarfile.open("train-0.tar", "w") as shard:
        for label, image in enumerate(images):
            for name, data in (f"{label}.{extension}", image), (f"{label}.cls", b"%d" % label):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def assert_asks_for(package, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except ImportError as error:
        named = rf'pip install "?{re.escape(package)}(?!\.?\w)'
        assert re.search(named, str(error)), f"{package} is not named by: {error}"
    else:
        raise AssertionError(f"nothing asked for {package}")


def missing_extras_are_named():
    write_shard("jpg", [b"\xff\xd8\xff"])
    assert_asks_for("pillow", fl.load, "train-0.tar", convert={"jpg": fl.Image(8)})
    write_bfloat16_checkpoint()
    assert_asks_for("ml_dtypes", fl.load, "model.safetensors")
    if sys.version_info < (3, 14):
        assert_asks_for("backports.zstd", fl.save, "labels.npy.zst", np.arange(10))
    np.save("labels.npy", np.arange(10))
    assert_asks_for("tqdm", fl.load, "labels.npy", progress=True)
    assert_asks_for("pyarrow", fl.Ragged([1, 2, 3], [0, 2, 3]).to_arrow)
    assert_asks_for("torch", import_module, "fastload.torch")
    assert_asks_for("dask", import_module, "fastload.dask")


def missing_clients_are_named():
    # No request should be made. These settings would keep one on this machine.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        bucket = {"endpoint_url": server, "key": "dummy", "secret": "dummy"}
        assert_asks_for("urllib3", fl.load, f"{server}/labels.npy")
        assert_asks_for("urllib3", fl.load, "s3://bucket/labels.npy", storage_options=bucket)
        # A user who has followed that advice is told about the second package.
        with mock.patch.dict(sys.modules, urllib3=mock.MagicMock()):
            assert_asks_for("botocore", fl.load, "s3://bucket/labels.npy", storage_options=bucket)


def images_are_cropped_into_batches():
    import PIL.Image

    colours = np.array([[250, 20, 20], [20, 250, 20], [20, 20, 250], [128, 128, 128]])
    jpegs = [io.BytesIO() for _ in colours]
    for jpeg, colour in zip(jpegs, colours.tolist(), strict=True):
        PIL.Image.new("RGB", (80, 60), tuple(colour)).save(jpeg, "JPEG", quality=95)
    write_shard("jpg", [jpeg.getvalue() for jpeg in jpegs])

    scale = fl.Convert("float32", divide=255)
    augment = fl.Image(32, crop="random-resized", flip=True, convert=scale)
    ds = fl.open("train-0.tar", fields=["jpg", "cls"], convert={"jpg": augment})
    (batch,) = ds.batches(4, shuffle=True, seed=0)
    assert sorted(batch["cls"]) == [0, 1, 2, 3]
    expected = np.broadcast_to(colours[batch["cls"], :, None, None] / 255, (4, 3, 32, 32))
    assert_allclose(batch["jpg"], expected, atol=3 / 255)


CHECKS = {
    "package": [package_is_whole],
    "numpy": [
        records_load,
        tokens_are_packed_into_batches,
        weights_fill_arrays,
        missing_extras_are_named,
        missing_clients_are_named,
    ],
    "images": [images_are_cropped_into_batches],
}

if len(sys.argv) < 2:
    sys.exit(f"Name some of these groups of checks: {', '.join(CHECKS)}")
for group in sys.argv[1:]:
    for check in CHECKS[group]:
        check()
        print(f"  {check.__name__.replace('_', ' ')}")
