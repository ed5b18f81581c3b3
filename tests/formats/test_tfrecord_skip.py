"""on_error="skip" leaves out what is damaged, keeps the rest and says what was lost."""

import gzip
import random

import pytest
from tfrecords import (
    as_lists,
    example,
    flipped,
    floats,
    header,
    ints,
    numbered,
    numbered_columns,
    starts,
    tfrecord,
    write_shards,
)

import fastload as fl

RECORDS = numbered(range(10))
STARTS = starts(RECORDS)
FILE = tfrecord(RECORDS)


def open_whole(source, **options):
    with fl.open(source, **options) as ds:
        return ds[: len(ds)]


@pytest.fixture(params=[fl.load, open_whole], ids=["load", "open"])
def salvage(request, tmp_path):
    """Read bytes from a file, expecting exactly one warning that names it."""

    def read(data, format="tfrecord"):
        path = tmp_path / "damaged.tfrecord"
        path.write_bytes(data)
        with pytest.warns(fl.DataLossWarning, match="damaged.tfrecord") as caught:
            loaded = request.param(path, format=format, on_error="skip")
        assert len(caught) == 1
        return loaded

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("record", [0, 4, 9])
@pytest.mark.parametrize("within", [0, 9, 20], ids=["length", "length-check", "payload"])
def test_flipped_bit_loses_only_its_record(salvage, within, record, pack):
    loaded = salvage(pack(flipped(FILE, STARTS[record] + within)))
    assert as_lists(loaded) == numbered_columns([i for i in range(10) if i != record])


@pytest.mark.parametrize("kept", [1, 11, 12, 30])
def test_cut_off_tail_is_left_out(salvage, kept):
    assert salvage(FILE[: STARTS[7] + kept])["id"].tolist() == list(range(7))


def test_records_before_a_missing_gzip_trailer_are_kept(salvage):
    assert salvage(gzip.compress(FILE)[:-8])["id"].tolist() == list(range(10))


@pytest.mark.parametrize(
    "junk",
    [b"\0", bytes(2_000_003), random.Random(0).randbytes(100_001), header(2**62) * 1000],
    ids=["one-byte", "zeros", "noise", "absurd-headers"],
)
def test_reading_goes_on_at_the_next_valid_header(salvage, junk):
    loaded = salvage(FILE[: STARTS[5]] + junk + FILE[STARTS[5] :])
    assert loaded["id"].tolist() == list(range(10))


@pytest.mark.slow
def test_overlapping_false_headers_do_not_take_quadratic_time(salvage):
    # Checking the 6 MB that each of these headers claims would mean reading 3 TB.
    loaded = salvage(FILE + header(6_000_000) * 1_000_000, format="tfrecord-raw")
    assert loaded.tolist() == RECORDS


@pytest.mark.parametrize(
    "bad",
    [b"\x80" * 20, example(x=floats(1)), example(x=ints(1, 2)), example()],
    ids=["malformed", "wrong-kind", "wrong-count", "absent"],
)
def test_record_that_breaks_the_schema_is_left_out_of_every_column(salvage, bad):
    schema = fl.Example({"ids": fl.Feature("int64", (None,)), "x": fl.Feature("int64")})
    first, last = (example(ids=ints(i, i), x=ints(i)) for i in (1, 2))
    loaded = salvage(tfrecord([first, example(ids=ints(9)) + bad, last]), format=schema)
    assert as_lists(loaded) == {"ids": [[1, 1], [2, 2]], "x": [1, 2]}


def test_each_damaged_file_gets_one_warning_with_its_count(tmp_path):
    paths = write_shards(tmp_path, [10, 10, 10])
    paths[0].write_bytes(flipped(FILE, *(start + 20 for start in STARTS[1:8])))
    paths[2].write_bytes(paths[2].read_bytes()[:-1])
    with pytest.warns(fl.DataLossWarning) as caught:
        ids = fl.load(paths, fields="id", on_error="skip")
    assert ids.tolist() == [0, *range(8, 29)]
    first, last = sorted(str(warning.message) for warning in caught)
    assert " 7 " in first.partition("part-0.tfrecord")[2]
    assert "part-2.tfrecord" in last


@pytest.mark.filterwarnings("error")
def test_healthy_file_gets_no_warning():
    assert fl.load(FILE, fields="id", on_error="skip").tolist() == list(range(10))


def test_cached_index_still_warns_and_is_not_used_without_skip(tmp_path):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(flipped(FILE, STARTS[3]))
    for _ in range(2):
        with pytest.warns(fl.DataLossWarning), fl.open(path, on_error="skip") as ds:
            assert len(ds) == 9
    with pytest.raises(fl.FormatError):
        fl.open(path)


def test_without_skip_a_damaged_payload_raises_only_when_read(tmp_path):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(flipped(FILE, STARTS[3] + 20))
    with fl.open(path, format=fl.Example({"id": fl.Feature("int64")})) as ds:
        assert (len(ds), ds[[2, 4]]["id"].tolist()) == (10, [2, 4])
        with pytest.raises(fl.FormatError) as caught:
            ds[3]
    assert (caught.value.path, caught.value.record, caught.value.offset) == (
        str(path),
        3,
        STARTS[3],
    )
