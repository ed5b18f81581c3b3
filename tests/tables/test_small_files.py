"""Small files are decoded together, and must still answer for their own records."""

import numpy as np
import pytest
from handmade import write
from tfrecords import example, ints, starts, tfrecord

import fastload as fl

SCHEMA = fl.Example({"ids": fl.Feature("int64", (None,))})
RECORDS = [example(ids=ints(*range(size))) for size in (3, 0, 9)]


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path / f"{k}.tfrecord", tfrecord(RECORDS)) for k in range(6)]


@pytest.mark.parametrize("threads", [1, 3])
def test_files_of_mixed_sizes_keep_their_order(tmp_path, threads):
    rng, paths, expected = np.random.default_rng(0), [], []
    for k, copies in enumerate(rng.choice([0, 1, 2, 7000, 12_000], 40).tolist()):
        paths.append(write(tmp_path / f"{k}.tfrecord", tfrecord([example(ids=ints(k))]) * copies))
        expected += [k] * copies
    assert fl.load(paths, format=SCHEMA, threads=threads)["ids"].values.tolist() == expected


def damage(path):
    data = bytearray(tfrecord(RECORDS))
    data[-6] ^= 1
    path.write_bytes(data)


def test_damaged_record_is_reported_with_its_own_file_and_number(paths):
    damage(paths[3])
    with pytest.raises(fl.FormatError, match="checksum") as caught:
        fl.load(paths, format=SCHEMA)
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(paths[3]), 2, starts(RECORDS)[2])


def test_damage_is_reported_before_a_later_file_that_is_cut(paths):
    damage(paths[1])
    paths[4].write_bytes(tfrecord(RECORDS)[:-1])
    with pytest.raises(fl.FormatError, match="checksum") as caught:
        fl.load(paths, format=SCHEMA)
    assert caught.value.path == str(paths[1])


def test_value_outside_the_bounds_names_its_own_file(paths):
    paths[4].write_bytes(tfrecord([example(ids=ints(1)), example(ids=ints(2, 99))]))
    with pytest.raises(fl.CheckError, match=r"4\.tfrecord: record 1") as caught:
        fl.load(paths, format=SCHEMA, bounds=(0, 9))
    assert caught.value.index == 4 * 12 + 2
