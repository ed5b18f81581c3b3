import os
import subprocess
import sys

import numpy as np
import pytest
from handmade import FLOATS, INTEGERS, NUMBERS, assert_same, noise, npy, sample, write

import fastload as fl

CIFAR = sample("cifar10")
BYTES = np.resize(np.arange(256, dtype="u1"), (7, 3, 67))  # runs that leave a SIMD tail


def limits(dtype):
    """The range in which a dtype holds every integer."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        exact = 2 ** (np.finfo(dtype).nmant + 1)
        return -exact, exact
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def assert_close(got, values, divide, mean, std):
    want = (values.astype("f8") / divide - mean) / std
    scale = np.maximum(np.maximum(1, np.abs(want)), np.abs(mean / std))
    assert (got.dtype, got.shape) == (np.float32, values.shape)
    assert (np.abs(got - want) / scale).max() <= 1e-6


@pytest.mark.parametrize("stored", NUMBERS)
@pytest.mark.parametrize("order", "<>")
def test_values_that_fit_convert_to_every_dtype(stored, order):
    for wanted in NUMBERS:
        lows, highs = zip(limits(stored), limits(wanted), strict=True)
        low, high = max(lows), min(highs)
        values = np.random.default_rng(0).integers(low, high, (5, 37), "i8" if low else "u8", True)
        values[0, :2] = low, high
        got = fl.load(npy(values.astype(order + stored)), convert=wanted)
        assert_same(got, values.astype(wanted))


@pytest.mark.parametrize("stored", ["u1", "i2", "i4", "u8", "i8", *FLOATS])
@pytest.mark.parametrize("wanted", ["f4", "f8"])
def test_conversion_to_float_rounds_as_numpy_does(stored, wanted):
    values = noise((9, 67), stored)
    assert_same(fl.load(npy(values), convert=wanted), values.astype(wanted))


def test_float16_converts_both_ways_as_numpy_does():
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(invalid="ignore"):  # some CPUs flag signalling NaNs
        assert_same(fl.load(npy(halves), convert="f4"), halves.astype("f4"))
    positive = halves[:0x7C00].astype("f8")
    ties = (positive[1:] + positive[:-1]) / 2
    for values in (ties.astype("f4"), np.nextafter(ties, 0), np.nextafter(ties, np.inf)):
        assert_same(fl.load(npy(values), convert="f2"), values.astype("f2"))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("stored", "wanted", "value"),
    [
        (stored, wanted, value)
        for stored in INTEGERS
        for wanted in ["b1", *INTEGERS]
        for value in (limits(wanted)[0] - 1, limits(wanted)[1] + 1)
        if limits(stored)[0] <= value <= limits(stored)[1]
    ],
)
def test_integer_just_out_of_range_raises_rather_than_wraps(order, stored, wanted, value):
    values = np.zeros((5, 37), order + stored)
    values.flat[[100, 150]] = value
    with pytest.raises(fl.CheckError) as caught:
        fl.load(npy(values), convert=wanted)
    assert (caught.value.index, caught.value.value) == (100, value)


@pytest.mark.parametrize("stored", ["<f4", ">f8"])
@pytest.mark.parametrize(
    ("wanted", "value"),
    [
        *[("i4", value) for value in (0.5, np.nan, np.inf, -np.inf, 2.0**31)],
        *[("u1", -1), ("u1", 256), ("i8", 2.0**63), ("u8", 2.0**64), ("b1", 2), ("b1", 0.5)],
    ],
)
def test_float_that_is_not_an_integer_in_range_raises(stored, wanted, value):
    with pytest.raises(fl.CheckError) as caught:
        fl.load(npy(np.array([0, 1, value], stored)), convert=wanted)
    np.testing.assert_equal((caught.value.index, caught.value.value), (2, value))


@pytest.mark.parametrize("stored", ["u1", "i1", ">i2", "u4", "i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("wanted", ["f4", "f8"])
@pytest.mark.parametrize("divide", [255, 0.1])
def test_divide_alone_equals_numpy_bit_for_bit(stored, wanted, divide):
    values = BYTES if stored == "u1" else noise(BYTES.shape, stored)
    got = fl.load(npy(values), convert=fl.Convert(wanted, divide=divide))
    assert got.tobytes() == (values.astype(wanted) / divide).tobytes()


def test_divide_in_float16_equals_numpy_bit_for_bit():
    got = fl.load(npy(BYTES), convert=fl.Convert("f2", divide=255))
    assert_same(got, BYTES.astype("f2") / 255)


@pytest.mark.parametrize("stored", ["u1", ">i2", "f4", "f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_mean_and_std_are_per_channel_on_any_axis_of_a_record(stored, order, axis):
    values = noise((4, 3, 5, 19), stored).copy(order)
    channels = values.shape[1:][axis]
    mean, std = np.linspace(0.3, 0.6, channels), np.linspace(0.2, 0.3, channels)
    convert = fl.Convert("float32", divide=255, mean=mean, std=std.tolist(), axis=axis)
    shape = [channels if i == axis % 3 else 1 for i in range(3)]
    got = fl.load(npy(values), convert=convert)
    assert_close(got, values, 255, mean.reshape(shape), std.reshape(shape))


@pytest.mark.parametrize(("divide", "mean", "std"), [(255, 0.1307, 0.3081), (1, 128, 1), (1, 0, 3)])
def test_mean_and_std_may_be_scalars(divide, mean, std):
    got = fl.load(npy(BYTES), convert=fl.Convert("f4", divide=divide, mean=mean, std=std))
    assert_close(got, BYTES, divide, mean, std)


def test_portable_path_gives_the_same_bits(tmp_path):
    script = """if True:
        import sys, fastload as fl
        for options in ({}, {"divide": 255}, {"divide": 255, "mean": (.4, .5, .6), "std": .23}):
            for path in sys.argv[1:]:
                got = fl.load(path, convert=fl.Convert("f4", **options))
                sys.stdout.buffer.write(got.tobytes())
    """
    arrays = [BYTES, noise((50, 3)), noise((7, 3, 67), ">i2")]
    paths = [write(tmp_path / f"{i}.npy", npy(array)) for i, array in enumerate(arrays)]
    command = [sys.executable, "-c", script, *paths]
    default = {name: value for name, value in os.environ.items() if name != "FASTLOAD_SIMD"}
    portable = subprocess.check_output(command, env=default | {"FASTLOAD_SIMD": "portable"})
    assert len(portable) == 3 * 4 * sum(array.size for array in arrays)
    assert portable == subprocess.check_output(command, env=default)


def test_dict_converts_only_the_fields_it_names():
    got = fl.load(CIFAR.content, convert={"image": fl.Convert("f4", divide=255)})
    assert_same(got, CIFAR.data | {"image": CIFAR.data["image"].astype("f4") / 255})


def test_several_fields_need_a_dict_so_labels_are_not_scaled():
    with pytest.raises(ValueError, match="dict"):
        fl.load(CIFAR.content, convert=fl.Convert("f4", divide=255))
    got = fl.load(CIFAR.content, fields=["label"], convert=np.int64)
    assert_same(got, {"label": CIFAR.data["label"].astype("i8")})


def test_dict_with_an_unknown_field_is_refused():
    with pytest.raises(ValueError, match="imgae"):
        fl.load(CIFAR.content, convert={"imgae": "f4"})


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("i4", {"divide": 255}),
        ("u1", {"mean": 1}),
        ("f4", {"divide": 0}),
        ("f4", {"std": (1, 0, 1)}),
        ("f4", {"mean": (1, 2)}),
        ("f4", {"mean": (1, 2, 3), "std": (1, 2)}),
        ("f4", {"mean": (1, 2, 3), "axis": 2}),
        ("O", {}),
    ],
    ids=str,
)
def test_conversion_that_makes_no_sense_is_refused(dtype, options):
    with pytest.raises(ValueError):
        fl.load(npy(BYTES), convert=fl.Convert(dtype, **options))
