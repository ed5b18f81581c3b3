import gzip
import struct
from pathlib import Path

import idx2numpy
import numpy as np
import pytest
from handmade import IDX_TYPES, Trickle, assert_same, idx, noise, patch, write

import fastload as fl

FASHION = Path("/usr/share/datasets/fashion-mnist")
CONTENT = idx(noise((5, 4)))


@pytest.mark.parametrize("dtype", IDX_TYPES)
@pytest.mark.parametrize("shape", [(7,), (5, 3), (4, 28, 28), (2, 3, 4, 5)])
def test_every_type_and_rank_equals_idx2numpy(dtype, shape):
    content = idx(noise(shape, dtype))
    assert_same(fl.load(content), idx2numpy.convert_from_string(content))


@pytest.mark.parametrize("name", ["t10k-labels-idx1-ubyte", "t10k-labels.idx1-ubyte", "a.idx"])
@pytest.mark.parametrize("shape", [(9,), (0, 28, 28)])
def test_usual_names_load(tmp_path, name, shape):
    assert_same(fl.load(write(tmp_path / name, idx(noise(shape)))), noise(shape))


def test_big_endian_values_come_back_fit_for_torch():
    torch = pytest.importorskip("torch")
    want = [[1, -2], [70_000, 2**31 - 1]]
    assert torch.from_numpy(fl.load(idx(np.int32(want)))).tolist() == want


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CONTENT[:-1], id="short"),
        pytest.param(CONTENT[:-4], id="a whole record short"),
        pytest.param(CONTENT + b"\0", id="surplus"),
        pytest.param(CONTENT[:6], id="cut header"),
        pytest.param(patch(CONTENT, 0, b"\1"), id="magic"),
        pytest.param(patch(CONTENT, 2, b"\x0a"), id="type"),
        pytest.param(patch(CONTENT, 4, struct.pack(">II", 2**32 - 1, 2**32 - 1)), id="huge claim"),
    ],
)
def test_malformed_file_is_an_error(content, wrap):
    with pytest.raises(fl.FormatError):
        fl.load(wrap(content), format="idx")


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize("name", ["t10k-images-idx3", "t10k-labels-idx1", "train-labels-idx1"])
def test_real_fashion_mnist_equals_idx2numpy(name):
    path = FASHION / f"{name}-ubyte.gz"
    assert_same(fl.load(path), idx2numpy.convert_from_string(gzip.decompress(path.read_bytes())))
