"""The schema of Examples that nobody declared."""

import struct

import numpy as np
import pytest
from tfrecords import (
    NO_KIND,
    as_lists,
    example,
    field,
    floats,
    ints,
    numbered,
    strings,
    tag,
    tfrecord,
    write,
)

import fastload as fl


def infer(*features):
    return fl.load(tfrecord(example() if x is None else example(x=x) for x in features))["x"]


@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        ([ints(1), ints(2)], np.ndarray, [1, 2]),
        ([floats(1, 2), floats(3, 4)], np.ndarray, [[1, 2], [3, 4]]),
        ([ints(1), ints(2, 3)], fl.Ragged, [[1], [2, 3]]),
        ([None, ints(1)], fl.Ragged, [[], [1]]),
        ([ints(1), None], fl.Ragged, [[1], []]),
        ([ints(), ints()], fl.Ragged, [[], []]),
        ([strings(b"a"), strings(b"")], fl.Strings, [b"a", b""]),
        ([strings(b"a", b"b")] * 2, fl.Ragged, [[b"a", b"b"]] * 2),
        ([strings(b"a"), NO_KIND], fl.Ragged, [[b"a"], []]),
    ],
)
def test_counts_decide_the_type_of_a_column(stored, kind, expected):
    column = infer(*stored)
    assert type(column) is kind
    assert column.tolist() == expected


def test_kinds_decide_the_dtype():
    assert (infer(ints(1)).dtype, infer(floats(1)).dtype) == (np.int64, np.float32)


def test_two_values_one_an_empty_list_and_no_kind_are_ragged():
    column = infer(floats(1, 2), floats(3), floats(), NO_KIND)
    assert column.lengths.tolist() == [2, 1, 0, 0]
    assert column.values.tolist() == [1, 2, 3]


def test_key_that_never_has_a_kind_is_an_empty_float_column():
    column = infer(NO_KIND, NO_KIND)
    assert (column.tolist(), column.values.dtype) == ([[], []], np.float32)


def test_fields_are_sorted_by_name():
    names = ["b", "größe", "a/b", "a", "ab"]
    loaded = fl.load(tfrecord([example(**{name: ints(i) for i, name in enumerate(names)})]))
    assert type(loaded) is dict
    assert list(as_lists(loaded).items()) == sorted((name, [i]) for i, name in enumerate(names))


def test_overwritten_value_does_not_shape_the_schema():
    loaded = fl.load(tfrecord([example(x=floats(1, 2)) + example(x=ints(3)), example(x=ints(4))]))
    assert loaded["x"].tolist() == [3, 4]


def test_last_record_of_the_last_file_counts_for_load_and_open(tmp_path):
    usual = [example(x=ints(1))] * 2000
    shards = [usual, [], [*usual, example(x=ints(1, 2), late=floats(3))]]
    paths = [write(tmp_path / f"{i}.tfrecord", shard) for i, shard in enumerate(shards)]
    expected = {"late": [[], []], "x": [[1], [1]]}
    assert as_lists(fl.load(paths, rows=slice(2))) == expected
    with fl.open(paths) as ds:
        assert as_lists(ds[:2]) == expected
        assert as_lists(ds[-1:]) == {"late": [[3]], "x": [[1, 2]]}


def test_empty_shard_agrees_with_anything(tmp_path):
    paths = [write(tmp_path / "0.tfrecord", []), write(tmp_path / "1.tfrecord", numbered([7]))]
    assert fl.load(paths)["id"].tolist() == [7]


def test_feature_that_changes_kind_is_an_error():
    with pytest.raises(fl.FormatError, match="price") as caught:
        fl.load(tfrecord([example(price=ints(1))] * 3 + [example(price=floats(1))]))
    assert caught.value.record == 3


def test_shard_of_another_kind_is_named(tmp_path):
    first = write(tmp_path / "0.tfrecord", [example(price=ints(1))])
    odd = write(tmp_path / "1.tfrecord", [example(price=strings(b"1"))])
    with pytest.raises(fl.FormatError, match="price") as caught:
        fl.load([first, odd])
    assert caught.value.path == str(odd)


def test_inferred_format_gives_a_validation_set_the_same_types(tmp_path):
    with fl.open(write(tmp_path / "train.tfrecord", numbered(range(8)))) as train:
        inferred = train.format
    tokens = fl.Feature("int64", (None,))
    assert inferred == fl.Example(
        {"id": fl.Feature("int64"), "name": fl.Feature(bytes), "tokens": tokens}
    )
    assert (inferred.features["tokens"], inferred.lists) == (tokens, {})
    validation = tfrecord(numbered([1, 5]))
    assert isinstance(fl.load(validation)["tokens"], np.ndarray)
    assert isinstance(fl.load(validation, format=inferred)["tokens"], fl.Ragged)


@pytest.mark.parametrize(
    "payloads",
    [
        [b"plain text", b"\xff\xd8\xff"],
        [example(), example()],
        [tag(1, 1) + struct.pack("<d", 1.7e9) + field(3, b"brain.Event:2")],
        [field(1, b"a name") + tag(2, 0) + b"\7"],
    ],
    ids=["not-protobuf", "no-features", "tensorboard-event", "another-message"],
)
def test_payloads_that_are_not_examples_load_as_strings(payloads):
    loaded = fl.load(tfrecord(payloads))
    assert isinstance(loaded, fl.Strings)
    assert loaded.tolist() == payloads


def test_more_than_65536_features_is_a_limit_error():
    wide = example(**{f"{i:x}": NO_KIND for i in range(65_537)})
    with pytest.raises(fl.LimitError, match="65,536"):
        fl.load(tfrecord([wide]))
