import zipfile

import numpy as np
import pytest
from handmade import assert_same, flip, noise, npz, take, write

import fastload as fl

MEMBERS = {"x": noise((6, 3), ">f4"), "folder/größe": np.asfortranarray(noise((6, 2), "i8"))}
UNEVEN = {"x": noise((6, 3)), "short": noise(2, "i2"), "scalar": noise((), "f8"), "none": noise(0)}


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("members", [MEMBERS, UNEVEN, {"only": noise(3)}])
def test_numpys_archives_load_as_a_dict(tmp_path, savez, members):
    savez(tmp_path / "a.npz", **members)
    assert_same(fl.load(tmp_path / "a.npz"), members)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_members_take_rows_convert_and_out(method):
    out = np.zeros((3, 3), "f8")
    fl.load(npz(MEMBERS, method), fields="x", rows=[4, 0, 4], convert="f8", out=out)
    assert_same(out, MEMBERS["x"][[4, 0, 4]].astype("f8"))


def test_rows_need_the_selected_members_to_be_of_one_length():
    with pytest.raises(ValueError, match="short"):
        fl.load(npz(UNEVEN), fields=["x", "short"], rows=slice(2))
    assert_same(fl.load(npz(UNEVEN), fields=["x"], rows=[5]), take({"x": UNEVEN["x"]}, [5]))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_flipped_bit_in_a_member_is_caught_by_its_checksum(tmp_path, method):
    path = write(tmp_path / "a.npz", flip(npz({"x": noise(50_000)}, method), 25_000))
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path)
    assert str(path) in str(caught.value)


def test_member_that_is_not_selected_is_not_decoded():
    content = npz({"x": noise(3), "notes": np.array([{}])})
    assert_same(fl.load(content, fields="x"), noise(3))
    with pytest.raises(fl.FormatError, match=r"(?i)object"):
        fl.load(content)


def test_archive_without_its_directory_is_an_error():
    with pytest.raises(fl.FormatError):
        fl.load(npz(MEMBERS)[:-30])
