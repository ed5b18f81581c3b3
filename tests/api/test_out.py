import gzip

import numpy as np
import pytest
from handmade import (
    FORMATS,
    Trickle,
    assert_same,
    noise,
    npy,
    peak_memory,
    random_view,
    sample,
    write,
)
from numpy.lib.stride_tricks import as_strided

import fastload as fl

ARRAY = noise((3, 4), "f4")
CIFAR = sample("cifar10")


def test_only_the_view_changes_and_nothing_is_broadcast():
    big, want = np.full((2, 6, 8), -1, "f4")
    view, want[1:4, 2:6] = big[1:4, 2:6], ARRAY
    assert fl.load(npy(ARRAY), out=view) is view
    with pytest.raises(ValueError, match=r"\(1, 4\)"):
        fl.load(npy(ARRAY[:1]), out=view)
    assert_same(big, want)


@pytest.mark.parametrize("seed", range(100))
def test_any_view_gets_the_values_and_the_rest_of_its_parent_is_unchanged(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 5, 17], rng.integers(1, 5)))
    pairs = [("u1", "u1"), ("u1", "f4"), (">i2", "i2"), (">i4", "f8"), ("f8", "f8"), (">c8", "c8")]
    stored, wanted = pairs[seed % len(pairs)]
    values = noise(shape, stored).copy(rng.choice(["C", "F"]))
    rows = rng.integers(shape[0], size=6) if rng.integers(2) else slice(None)
    path = write(tmp_path / "a.npy", gzip.compress(npy(values)) if seed % 5 == 0 else npy(values))

    parent_shape, view = random_view(values[rows].shape, seed)
    parent, want = noise(parent_shape, wanted, 1), noise(parent_shape, wanted, 1)
    view(want)[...] = values[rows]
    fl.load(path, rows=rows, convert=None if wanted in stored else wanted, out=view(parent))
    assert_same(parent, want)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_fills_and_returns_out(format):
    file = sample(format)
    if isinstance(file.data, dict):
        out = {name: np.zeros_like(column, order="F")[::-1] for name, column in file.data.items()}
        got = fl.load(file.content, format=format, out=out)
        assert all(got[name] is out[name] for name in out)
    else:
        out = np.zeros_like(file.data, order="F")[::-1]
        assert fl.load(file.content, format=format, out=out) is out
    assert_same(out, file.data)


def test_normalised_planes_go_straight_into_channels_last():
    convert = fl.Convert("f4", divide=255, mean=(0.4, 0.5, 0.6), std=0.25)
    out = np.zeros((12, 32, 32, 3), "f4").transpose(0, 3, 1, 2)
    fl.load(CIFAR.content, fields="image", convert=convert, out=out)
    assert_same(out, fl.load(CIFAR.content, fields="image", convert=convert))


def test_unaligned_field_of_a_structured_array_is_filled():
    records = np.zeros(3, [("tag", "u1"), ("x", "f8", 4)])
    fl.load(npy(ARRAY), convert="f8", out=records["x"])
    assert_same(records["x"], ARRAY.astype("f8"))
    assert not records["tag"].any()


def test_torch_tensor_is_filled_and_returned():
    parent = pytest.importorskip("torch").zeros(6, 5)
    view = parent[1:-1, 1:-1].T
    assert fl.load(npy(ARRAY), out=view) is view
    assert_same(parent.numpy(), np.pad(ARRAY.T, 1))


@pytest.mark.parametrize(
    "out",
    [
        pytest.param(np.zeros((4, 4), "f4"), id="more rows"),
        pytest.param(np.zeros((2, 4), "f4"), id="fewer rows"),
        pytest.param(np.zeros(12, "f4"), id="flat"),
        pytest.param(np.zeros((3, 4), "f8"), id="dtype"),
        pytest.param(np.zeros((3, 4), np.dtype("f4").newbyteorder()), id="byte order"),
        pytest.param(np.frombuffer(bytes(48), "f4").reshape(3, 4), id="read-only"),
        pytest.param(as_strided(np.zeros(4, "f4"), (3, 4), (0, 4)), id="repeated rows"),
        pytest.param(as_strided(np.zeros(8, "f4"), (3, 4), (8, 4)), id="overlapping rows"),
        pytest.param(as_strided(np.zeros(12, "f4"), (3, 4), (16, 2)), id="overlapping elements"),
    ],
)
def test_unfit_out_is_refused_before_the_first_write(out):
    with pytest.raises(ValueError):
        fl.load(npy(ARRAY), out=out)
    assert not out.any()


@pytest.mark.parametrize("other", [{"label": np.zeros(11, "u1")}, {"lable": np.zeros(12, "u1")}])
def test_every_field_is_checked_before_any_is_written(other):
    image = np.zeros_like(CIFAR.data["image"])
    with pytest.raises(ValueError, match="lab"):
        fl.load(CIFAR.content, out={"image": image} | other)
    assert not image.any()


@pytest.mark.parametrize("length", [9, 11])
def test_length_of_a_stream_is_checked_as_it_is_read(length):
    parent = np.zeros(20, "u1")
    with pytest.raises(ValueError):
        fl.load(Trickle(b"\1" * length), format=fl.Layout("u1"), out=parent[:10])
    assert not parent[10:].any()


@pytest.mark.parametrize("kind", ["plain", "fortran", "gzip", "one record"])
def test_no_full_size_temporary_is_made(tmp_path, kind):
    shape = (1, 8192, 1024) if kind == "one record" else (8192, 1024)
    content = npy(np.ones(shape, ">f8", "F" if kind == "fortran" else "C"))
    path = write(tmp_path / "a.npy", gzip.compress(content, 1) if kind == "gzip" else content)
    out = np.zeros((*shape[:-1], 1026))[..., 1:-1]
    _, peak = peak_memory(lambda: fl.load(path, out=out, threads=2))
    path.unlink()
    assert out.all()
    assert peak < out.nbytes / 2
