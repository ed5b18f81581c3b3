import struct

import pytest
from handmade import (
    assert_mentions,
    assert_same,
    bin_matrix,
    noise,
    patch,
    sample,
    take,
    vecs,
    write,
)

import fastload as fl

ROWS = noise((10, 4), "f4")


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("fvecs", "a.fvec"),
        ("ivecs", "a.ivec"),
        ("fbin", "base.1B.fbin.crop_nb_12"),
        ("u8bin", "base.u8bin.crop_nb_12"),
    ],
)
def test_name_variants_give_the_element_type(tmp_path, format, name):
    file = sample(format)
    assert_same(fl.load(write(tmp_path / name, file.content)), file.data)


def test_plain_bin_needs_a_format(tmp_path):
    path = write(tmp_path / "base.bin", bin_matrix(ROWS))
    with pytest.raises(fl.FormatError, match="format="):
        fl.load(path)
    assert_same(fl.load(path, format="fbin"), ROWS)


def test_row_of_another_length_is_an_error_that_shows_a_layout():
    with pytest.raises(fl.FormatError) as caught:
        fl.load(patch(vecs(ROWS), 60, struct.pack("<i", 77)), format="fvecs")
    assert (caught.value.record, caught.value.offset) == (3, 60)
    assert_mentions(caught.value, "77", "Layout")


def test_file_cut_inside_a_row_counts_whole_rows_and_spare_bytes(tmp_path):
    path = write(tmp_path / "a.fvecs", vecs(ROWS)[: 6 * 20 + 7])
    with pytest.raises(fl.FormatError, match=r"\b7 (\w+ )?bytes") as caught:
        fl.load(path)
    assert (caught.value.record, caught.value.offset) == (6, 120)
    with pytest.warns(fl.DataLossWarning):
        assert_same(fl.load(path, on_error="skip"), ROWS[:6])


@pytest.mark.parametrize("d", [-1, 2**31 - 1])
def test_impossible_first_dimension_is_an_error(d):
    with pytest.raises(fl.FormatError):
        fl.load(patch(vecs(ROWS), 0, struct.pack("<i", d)), format="fvecs")


@pytest.mark.parametrize("format", ["fbin", "u8bin", "groundtruth"])
@pytest.mark.parametrize("count", [11, 13, 2**32 - 1])
def test_count_that_disagrees_with_the_size_is_an_error(format, count):
    with pytest.raises(fl.FormatError):
        fl.load(patch(sample(format, 12).content, 0, struct.pack("<I", count)), format=format)


def test_size_tells_ground_truth_from_ibin(tmp_path):
    truth = sample("groundtruth").data
    both = write(tmp_path / "a.ibin", bin_matrix(truth["ids"], truth["distances"]))
    ids = write(tmp_path / "b.ibin", bin_matrix(truth["ids"]))
    assert_same(fl.load(both, rows=[3, 1]), take(truth, [3, 1]))
    assert_same(fl.load(ids), truth["ids"])
