import gzip
import struct
import warnings

import numpy as np
import pytest
from handmade import (
    Trickle,
    assert_mentions,
    assert_same,
    flip,
    noise,
    npy,
    patch,
    sample,
    take,
    vecs,
    write,
)

import fastload as fl

ROWS = noise((50, 4), "f4")


def skipping(source, **options):
    """The result of a load that loses data, and its warnings."""
    with pytest.warns(fl.DataLossWarning) as caught:
        got = fl.load(source, on_error="skip", **options)
    return got, [each.message for each in caught if each.category is fl.DataLossWarning]


def damaged(*rows):
    """ROWS as fvecs, with a wrong dimension in these rows."""
    content = vecs(ROWS)
    for row in rows:
        content = patch(content, row * 20, struct.pack("<i", -9))
    return content


@pytest.mark.parametrize("format", ["cifar10", "cifar100", "rsv", "idx", "npy", "bvecs", "fbin"])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
def test_cut_off_tail_is_left_out(format, wrap):
    file = sample(format)
    got, lost = skipping(wrap(file.content[:-3]), format=format)
    assert_same(got, take(file.data, slice(-1)))
    assert len(lost) == 1


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
def test_damaged_records_are_left_out_and_counted_in_one_warning(wrap):
    bad = list(range(1, 50, 4))
    got, [lost] = skipping(wrap(damaged(*bad)), format="fvecs")
    assert_same(got, np.delete(ROWS, bad, axis=0))
    assert_mentions(lost, "13")


def test_record_is_left_out_of_every_field():
    file = sample("rsv")
    got, _ = skipping(flip(file.content, 4 + 5 * 789), format="rsv", convert={"label": "i8"})
    want = take(file.data, np.arange(12) != 5)
    assert_same(got, want | {"label": want["label"].astype("i8")})


def test_each_damaged_file_gets_its_own_warning(tmp_path):
    contents = {"a.fvecs": damaged(3, 4)[:-1], "b.fvecs": damaged(), "c.fvecs": damaged(49)}
    got, lost = skipping([write(tmp_path / name, content) for name, content in contents.items()])
    assert_same(got, np.concatenate([np.delete(ROWS, [3, 4, 49], axis=0), ROWS, ROWS[:49]]))
    assert len(lost) == 2
    assert "a.fvecs" in str(lost[0]) and "c.fvecs" in str(lost[1])


def test_cut_gzip_stream_gives_the_records_before_the_cut():
    want = noise((1000, 100))
    got, _ = skipping(gzip.compress(npy(want))[:50_000])
    assert 0 < len(got) < 500
    assert_same(got, want[: len(got)])


def test_whole_file_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert_same(fl.load(vecs(ROWS), format="fvecs", on_error="skip"), ROWS)


def test_bad_gzip_checksum_raises_since_the_damage_has_no_known_place():
    with pytest.raises(fl.FormatError):
        fl.load(flip(gzip.compress(npy(ROWS)), -8), on_error="skip")


def test_dict_of_sources_never_skips_since_columns_would_misalign():
    with pytest.raises(fl.FormatError):
        fl.load({"a": damaged(3), "b": damaged(7)}, format="fvecs", on_error="skip")


def test_failed_check_is_not_damage():
    with pytest.raises(fl.CheckError):
        fl.load(npy(ROWS), bounds=(0, 1), on_error="skip")
