"""What would change on its way into an array or a file is refused."""

import numpy as np
import pytest

import fastload as fl

BIG = 2**53 + 1
MASKED = np.ma.array([1, 2, 3], mask=[0, 1, 0])
INEXACT = {
    "masked": (None, lambda _: MASKED),
    "masked rows": (None, lambda _: {"x": [MASKED, MASKED]}),
    "arrow": ("pyarrow", lambda pa: pa.array([BIG, None])),
    "arrow chunks": ("pyarrow", lambda pa: pa.chunked_array([[BIG], [None, 1]])),
    "arrow table": ("pyarrow", lambda pa: pa.table({"id": [BIG], "score": [0.5]})),
    "pandas": ("pandas", lambda pd: pd.Series([BIG, None], dtype="Int64")),
    "pandas frame": ("pandas", lambda pd: pd.DataFrame({"id": [BIG], "score": [0.5]})),
    "polars": ("polars", lambda pl: pl.Series([BIG, None])),
    "signed and unsigned": (None, lambda _: [2**63 + 1, -1]),
    "integer among floats": (None, lambda _: [[BIG, 0.5]]),
    "rows of two types": (None, lambda _: {"x": [np.uint64([BIG]), np.int64([1])]}),
    "number among strings": (None, lambda _: [1, "a"]),
    "trailing zero byte": (None, lambda _: [[b"a\0", b"bc"]]),
}


@pytest.mark.parametrize("case", INEXACT)
def test_save_refuses_what_numpy_would_change(tmp_path, case):
    package, make = INEXACT[case]
    data = make(package and pytest.importorskip(package))
    with pytest.raises(ValueError, match=r"null or masked|round|differ in type|would become"):
        fl.save(tmp_path / "a.npz", data)
    assert not (tmp_path / "a.npz").exists()


def test_complete_columns_are_saved_as_they_are(tmp_path):
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    want = np.array([BIG, 2])
    columns = [pa.array(want), pd.Series(want), np.ma.array(want), pd.DataFrame({"a": want})]
    for column in columns:
        fl.save(tmp_path / "a.npy", column)
        assert np.load(tmp_path / "a.npy").ravel().tolist() == [BIG, 2]
    for floats in (pd.Series([np.nan, 1e300]), [np.nan, 1e300]):
        fl.save(tmp_path / "a.npy", floats)
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), [np.nan, 1e300])


@pytest.mark.parametrize("use", [fl.open, lambda values: fl.Ragged(values, [0, 3])])
def test_masked_values_are_never_shown(use):
    with pytest.raises(ValueError, match="masked"):
        use(MASKED)


@pytest.mark.parametrize("value", [2**24 + 1, 2**63 - 1])
def test_integers_are_not_rounded_into_a_format_of_floats(tmp_path, value):
    fl.save(tmp_path / "a.fvecs", np.array([[2**24, -(2**40)]]))
    with pytest.raises(ValueError, match="rounded"):
        fl.save(tmp_path / "a.fvecs", np.array([[1, value]]))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("u2", np.int64(-100)),
        ("u2", -100),
        ("u1", np.array([256])),
        ("i8", np.uint64(2**63)),
        ("i4", 0.5),
        ("i4", np.nan),
        ("?", -100),
        ("f2", -1e9),
        ("f4", 1j),
        ("U2", "[PAD]"),
        ("m8[s]", np.timedelta64(1, "ms")),
    ],
)
def test_fill_that_the_dtype_cannot_hold_is_refused(dtype, fill):
    with pytest.raises(ValueError, match="doesn't fit"):
        fl.Ragged(np.ones(1, dtype), [0, 1, 1]).padded(fill)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("u2", np.int64(65535)), ("i1", -1.0), ("f2", -np.inf), ("f4", 0.1), ("f4", np.nan), ("?", 0)],
)
def test_fill_that_fits_is_used(dtype, fill):
    got = fl.Ragged(np.ones(1, dtype), [0, 1, 1]).padded(fill)
    np.testing.assert_array_equal(got, np.array([[1], [fill]], dtype), strict=True)


def test_default_that_would_overflow_is_refused():
    with pytest.raises(ValueError, match="doesn't fit"):
        fl.Feature("float32", default=1e300)
