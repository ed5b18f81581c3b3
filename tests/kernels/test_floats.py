"""bfloat16 and the 8-bit floats, and the casts among the floats that weights are kept in."""

import os
import subprocess
import sys

import numpy as np
import pytest
from handmade import NUMBERS, npy

import fastload as fl
from fastload._formats.columns import cast
from fastload._kernels.route import TYPES
from fastload._values import floats

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2"]
TARGETS = ["bfloat16", "float16", "float32", "float64"]
EVERY = np.arange(1 << 16, dtype="u4")
# Each upper half with the lower ones around the ties of bfloat16 and of float16.
LOWER = [0, 1, 0xFFF, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
SINGLES = (EVERY[:, None] << 16 | np.array(LOWER, "u4")).ravel()
PATTERNS = {1: np.arange(256, dtype="u1"), 2: EVERY.astype("u2"), 4: SINGLES}


def dtype_of(name):
    return floats.float_dtype(name) if name in floats.NARROW_FLOATS else np.dtype(name)


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def load(bits, stored, convert, **options):
    if stored in floats.NARROW_FLOATS:
        pytest.importorskip("ml_dtypes")  # A Layout would take a stand-in for a struct.
    layout = fl.Layout([("x", dtype_of(stored))])
    return fl.load(bits.tobytes(), format=layout, fields="x", convert=convert, **options)


def torch_bits(bits, stored, wanted):
    torch = pytest.importorskip("torch")
    result = torch.tensor(bits).view(getattr(torch, stored)).to(getattr(torch, wanted))
    return result.view(torch.uint8).numpy().view(f"u{result.element_size()}")


def widened(bfloats):
    return (bits_of(bfloats).astype("u4") << 16).view("f4")


def narrowed(values):
    """The bits of values that bfloat16 holds exactly."""
    return (np.asarray(values, "f4").view("u4") >> 16).astype("u2")


@pytest.fixture
def without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    floats.float_dtype.cache_clear()
    yield
    floats.float_dtype.cache_clear()


@pytest.mark.parametrize("wanted", TARGETS)
@pytest.mark.parametrize("stored", [*NARROW, "float16", "float32"])
def test_every_pattern_is_cast_as_torch_casts_it(stored, wanted):
    bits = PATTERNS[dtype_of(stored).itemsize]
    got, want = bits_of(load(bits, stored, wanted)), torch_bits(bits, stored, wanted)
    nan = np.isnan(torch_bits(bits, stored, "float32").view("f4"))
    np.testing.assert_array_equal(got[~nan], want[~nan])
    assert np.isnan(torch_bits(got[nan], wanted, "float32").view("f4")).all()
    # Which NaN torch gives depends on the processor, so its bits are compared only on this kind.
    if sys.modules["torch"].backends.cpu.get_cpu_capability().startswith("AVX") and (
        stored in NARROW or wanted in NARROW
    ):
        np.testing.assert_array_equal(got, want)


def test_nan_between_float32_and_float16_keeps_the_bits_of_earlier_releases():
    singles = np.resize(np.array([0x7F812345, 0xFFD12345], "u4"), 64)
    assert bits_of(load(singles, "f4", "f2")).tolist() == [0x7E00, 0xFE00] * 32
    assert bits_of(load(np.full(64, 0xFD23, "u2"), "f2", "f4")).tolist() == [0xFFA46000] * 64


@pytest.mark.parametrize("stored", NUMBERS)
def test_every_number_becomes_bfloat16_as_in_torch(stored):
    stored = np.dtype(stored)
    if stored.kind == "f":
        with np.errstate(all="ignore"):
            ties = SINGLES.view("f4")[LOWER.index(0x8000) :: len(LOWER)].astype(stored)
            values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        values = values[~np.isnan(values)]
    else:
        ties = [(257 << shift) + near for shift in range(56) for near in (-1, 0, 1)]
        noise = np.random.default_rng(0).integers(0, 2**64, 1000, "u8")
        values = np.concatenate([np.array([0, 2**63, 2**64 - 1, *ties], "u8"), noise]).astype(
            stored
        )
    want = torch_bits(values, stored.name, "bfloat16")
    for order in "<>":
        got = fl.load(npy(values.astype(stored.newbyteorder(order))), convert="bfloat16")
        np.testing.assert_array_equal(bits_of(got), want)


@pytest.mark.slow
def test_portable_path_gives_the_same_bits(tmp_path):
    pytest.importorskip("ml_dtypes")
    script = """if True:
        import sys, zlib, fastload as fl
        for stored in "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2":
            for wanted in "float32", "float16", "bfloat16":
                layout = fl.Layout([("x", fl.Convert(stored).dtype)])
                got = fl.load(sys.argv[1], format=layout, fields="x", convert=wanted)
                print(zlib.crc32(got.tobytes()))
    """
    SINGLES.tofile(tmp_path / "bits")
    command = [sys.executable, "-c", script, tmp_path / "bits"]
    portable, fast = (
        subprocess.check_output(command, env=os.environ | {"FASTLOAD_SIMD": choice}).split()
        for choice in ("portable", "auto")
    )
    assert portable == fast and len(fast) == 15


@pytest.mark.parametrize("wanted", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("stored", ["bfloat16", "float16", "float32"])
def test_cast_fills_its_part_of_out_and_no_more(stored, wanted):
    def encoded(values, name):
        return narrowed(values) if name == "bfloat16" else bits_of(values.astype(name))

    for start, size in enumerate([1, 7, 8, 9, 23, 1024, 1031, 15, 16, 17]):
        values = np.zeros(size + 20)
        values[start : start + size] = np.arange(size) % 200 + 1
        out = np.zeros(len(values), dtype_of(wanted))
        part = slice(start, start + size)
        load(encoded(values[part], stored), stored, wanted, out=out[part])
        np.testing.assert_array_equal(bits_of(out), encoded(values, wanted))


@pytest.mark.parametrize("wanted", ["float16", "float32"])
@pytest.mark.parametrize("start", [0, 1, 3, 7])
def test_cast_that_is_written_past_the_cache_may_start_anywhere(wanted, start):
    stored = np.resize(np.arange(1, 2000, dtype="f4" if wanted == "float16" else "f2"), 9_000_001)
    stored[[5, 1020, 70_009]] = np.nan
    out = np.zeros(len(stored) + 16, wanted)
    fl.load(npy(stored), convert=wanted, out=out[start : start + len(stored)])
    np.testing.assert_array_equal(out, np.pad(stored.astype(wanted), (start, 16 - start)))


@pytest.mark.parametrize("wanted", [name for name in NUMBERS if np.dtype(name).kind != "f"])
def test_bfloat16_becomes_an_integer_only_if_it_fits(wanted):
    assert load(narrowed([0, 1]), "bfloat16", wanted).tolist() == [0, 1]
    least_too_large = 2.0 if wanted == "b1" else float(np.iinfo(wanted).max + 1)
    for value in 0.5, least_too_large, -np.inf:
        with pytest.raises(fl.CheckError) as caught:
            load(narrowed([0, 1, value]), "bfloat16", wanted)
        assert (caught.value.index, caught.value.value) == (2, value)


@pytest.mark.parametrize(
    ("stored", "bits"),
    [
        ("bfloat16", narrowed([1, 2, np.nan])),
        ("float8_e4m3fn", np.array([0x38, 0x40, 0x7F], "u1")),
        ("float8_e5m2", np.array([0x3C, 0x40, 0x7F], "u1")),
    ],
)
@pytest.mark.parametrize("convert", [None, "float32"])
def test_bounds_are_exact_and_refuse_nan(stored, bits, convert):
    assert len(load(bits[:2], stored, convert, bounds=(1, 2))) == 2
    for bounds, index in [((1 + 1e-12, 2), 0), ((1, 2 - 1e-12), 1), ((-np.inf, np.inf), 2)]:
        with pytest.raises(fl.CheckError) as caught:
            load(bits, stored, convert, bounds=bounds)
        assert caught.value.index == index


@pytest.mark.parametrize("divisor", [255, 257.3])
def test_divide_in_bfloat16_equals_torch_bit_for_bit(divisor):
    torch = pytest.importorskip("torch")
    got = fl.load(npy(PATTERNS[1]), convert=fl.Convert("bfloat16", divide=divisor))
    want = torch.arange(256).bfloat16() / torch.full([256], divisor).bfloat16()
    np.testing.assert_array_equal(widened(got), want.float().numpy())


def test_mean_and_std_work_to_and_from_bfloat16():
    values, options = np.arange(240.0).reshape(80, 3), {"mean": (1, 2, 3), "std": 7}
    got = fl.load(npy(values), convert=fl.Convert("bfloat16", **options))
    np.testing.assert_allclose(widened(got), (values - (1, 2, 3)) / 7, rtol=2**-8, atol=1e-12)
    got = load(narrowed(values), "bfloat16", fl.Convert("f4", mean=1, std=4))
    np.testing.assert_array_equal(got, (values.ravel() - 1) / 4)


@pytest.mark.parametrize("wanted", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_nothing_is_converted_to_eight_bits(wanted):
    for stored in {"float32", "uint8", "float8_e4m3fnuz", *NARROW} - {wanted}:
        with pytest.raises(ValueError, match=r"8-bit float|convert and bounds work on"):
            load(SINGLES[:8], stored, wanted)
    with pytest.raises(ValueError, match="16 bits or more"):
        fl.Convert(wanted, divide=2)


@pytest.mark.usefixtures("without_ml_dtypes")
def test_bfloat16_is_a_target_without_ml_dtypes():
    source, out = npy(np.array([1, -2.5])), np.empty(2, floats.float_dtype("bfloat16"))
    assert bits_of(fl.load(source, convert="bfloat16", out=out)).tolist() == [0x3F80, 0xC020]
    with pytest.raises(ImportError, match="pip install ml_dtypes"):
        fl.load(source, convert="bfloat16")


@pytest.mark.usefixtures("without_ml_dtypes")
def test_stand_ins_differ_from_each_other_and_from_plain_bytes():
    dtypes = [floats.float_dtype(name) for name in NARROW]
    assert [floats.element_type(dtype) for dtype in dtypes] == ["bf16", "f8e4m3", "f8e5m2"]
    assert [dtype.itemsize for dtype in dtypes] == [2, 1, 1]
    assert all(map(floats.is_stand_in, dtypes)) and all(map(floats.is_float, dtypes))
    assert len({*dtypes, np.dtype("V1"), np.dtype("V2")}) == 5


@pytest.mark.parametrize("stored", NARROW)
def test_stand_in_is_converted_as_the_float_that_it_stands_for(stored):
    bits = PATTERNS[dtype_of(stored).itemsize]
    bits = bits[np.isfinite(torch_bits(bits, stored, "float32").view("f4"))]
    values = torch_bits(bits, stored, "float32").view("f4")
    whole = (values == values.round()) & (abs(values) < 2**31)
    got = cast(bits[whole].view(floats.STAND_INS[stored]), np.dtype("i4"), None)
    np.testing.assert_array_equal(got, values[whole])


def test_element_types_are_those_of_the_kernels():
    dtypes = [dtype_of(name).newbyteorder(order) for name in [*NUMBERS, *NARROW] for order in "<>"]
    assert set(map(floats.element_type, dtypes)) == set(TYPES)
    for other in map(np.dtype, ["V2", "S2", "c8", "M8[s]", [("bfloat16", "u2")]]):
        assert floats.element_type(other) is None
        assert not floats.is_float(other) and not floats.is_stand_in(other)


@pytest.mark.parametrize("name", [*floats.NARROW_FLOATS, "float16", "float64"])
def test_ml_dtypes_needs_no_stand_in(name):
    pytest.importorskip("ml_dtypes")
    assert not floats.is_stand_in(dtype_of(name))
