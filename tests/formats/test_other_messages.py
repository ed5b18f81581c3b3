"""TFRecords whose payloads or features aren't what they seem, and those with very many keys."""

import struct

import numpy as np
import pytest
from tfrecords import (
    as_lists,
    example,
    feature_lists,
    field,
    floats,
    ints,
    strings,
    tag,
    tfrecord,
    varint,
    write,
)

import fastload as fl

RANKED = field(1, example(score=floats(1))) * 2 + field(2, example(query=ints(3)))
OTHERS = {
    "event": tag(1, 1) + struct.pack("<d", 1.5) + tag(2, 0) + varint(7),
    "named": field(3, b"hello"),
    "ranked": RANKED,
}


@pytest.mark.parametrize("kind", OTHERS)
@pytest.mark.parametrize("format", [None, fl.Example({"ids": fl.Feature("int64", (None,))})])
@pytest.mark.parametrize("read", [fl.load, fl.open])
def test_shard_of_other_messages_is_named(tmp_path, kind, format, read):
    good = write(tmp_path / "a.tfrecord", [example(ids=ints(1, 2)), example(ids=ints(3))])
    odd = write(tmp_path / "b.tfrecord", [OTHERS[kind]] * 3)
    with pytest.raises(fl.FormatError, match="another type") as caught:
        read([good, odd], format=format)
    assert caught.value.path == str(odd)


def test_shard_of_examples_without_features_gives_empty_rows():
    shards = [tfrecord([example(ids=ints(1, 2)), example(ids=ints(3))]), tfrecord([b"", example()])]
    assert as_lists(fl.load(shards)) == {"ids": [[1, 2], [3], [], []]}


@pytest.mark.parametrize("payload", [RANKED, field(1, example(a=ints(1), b=strings(b"x" * 200)))])
def test_example_lists_come_back_as_payloads(payload):
    assert fl.load(tfrecord([payload] * 2)).tolist() == [payload] * 2


def serialized(array):
    shape = b"".join(field(2, tag(1, 0) + varint(length)) for length in array.shape)
    return tag(1, 0) + varint(1) + field(2, shape) + field(4, array.tobytes())


@pytest.mark.parametrize("feature", [("f4", (20, 3)), ("f4", (None,)), ("u1", (None,))])
def test_serialized_tensor_is_not_read_as_a_raw_array(feature):
    value = serialized(np.ones((20, 3), "f4"))
    content = tfrecord([example(x=strings(value))] * 2)
    with pytest.raises(fl.FormatError, match=r"record 0.*'x'.*serialize_tensor"):
        fl.load(content, format=fl.Example({"x": fl.Feature(*feature, raw=True)}))


def test_raw_bytes_that_only_start_like_a_tensor_load():
    value = serialized(np.ones(3, "f4")) + b"more"
    schema = fl.Example({"x": fl.Feature("u1", (None,), raw=True)})
    assert fl.load(tfrecord([example(x=strings(value))]), format=schema)["x"][0].tobytes() == value


def sparse_record(i):
    own = {f"k{k}": ints(i, k) for k in range(5 * i, 5 * i + 8)}
    return example(id=ints(i), **own, **{f"s{i}": strings(b"a", b"")}) + feature_lists(
        **{f"l{i % 7}": [floats(i)] * 2}
    )


def sparse_columns(ids):
    want = {f"k{k}": [[i, k] * (0 <= k - 5 * i < 8) for i in ids] for k in range(203)}
    want |= {f"s{k}": [[b"a", b""] * (i == k) for i in ids] for k in range(40)}
    want |= {f"l{k}": [[i, i] * (i % 7 == k) for i in ids] for k in range(7)}
    return want | {"id": list(ids)}


def test_keys_that_most_records_lack_give_empty_rows():
    content = tfrecord(map(sparse_record, range(40)))
    assert as_lists(fl.load(content)) == sparse_columns(range(40))
    assert as_lists(fl.load(content, rows=[39, 2, 2])) == sparse_columns([39, 2, 2])


@pytest.mark.filterwarnings("ignore::fastload.DataLossWarning")
def test_bad_record_leaves_nothing_in_sparse_columns():
    payloads = [*map(sparse_record, range(40))]
    schema = fl.open(tfrecord(payloads)).format
    payloads[9] += example(k200=floats(1))
    with pytest.raises(fl.FormatError, match=r"record 9.*'k200'"):
        fl.load(tfrecord(payloads), format=schema)
    got = fl.load(tfrecord(payloads), format=schema, on_error="skip")
    assert as_lists(got) == sparse_columns([i for i in range(40) if i != 9])


def test_records_times_keys_past_the_limit_points_to_fields():
    content = tfrecord(example(**{f"k{k}": ints(k)}) for k in range(400))
    with pytest.raises(fl.LimitError, match="fields="):
        fl.load(content, max_bytes=500_000)
    assert fl.load(content, max_bytes=500_000, fields="k3").values.tolist() == [3]
