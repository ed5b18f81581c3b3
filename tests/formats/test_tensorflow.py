"""Agreement with protobuf and TensorFlow, on generated messages and in both directions."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tfrecords import (
    NO_KIND,
    as_lists,
    example,
    feature_lists,
    field,
    float_run,
    floats,
    int_run,
    ints,
    numbered,
    numbered_columns,
    strings,
    tag,
    tfrecord,
    varint,
)

import fastload as fl

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.tensorflow

seeded = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

# In generated messages, a feature's key is the name of its kind.
VALUES = {
    "bytes": st.binary(max_size=6) | st.just(b"\0" * 130),
    "float": st.floats(width=32, allow_nan=False),
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 200),
}
BUILD = {"bytes": strings, "float": floats, "int64": ints}
NUMBER = {"bytes": 1, "float": 2, "int64": 3}
DTYPE = {"bytes": bytes, "float": "float32", "int64": "int64"}
TF_DTYPE = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
KINDS = st.sampled_from(list(VALUES))
UNKNOWN = st.sampled_from(
    [tag(9, 0) + varint(-1), tag(10, 1) + bytes(8), field(500, b"\n\1"), tag(12, 5) + bytes(4)]
)


def message(parts):
    """Up to four of `parts` in a row, with unknown fields among them."""
    run = st.lists(st.tuples(parts, st.just(b"") | UNKNOWN).map(b"".join), max_size=4)
    return run.map(b"".join)


def wild_feature(kind):
    """A Feature as no ordinary writer encodes it: several lists, each of several runs."""
    values = st.lists(VALUES[kind], max_size=3)
    if kind == "bytes":
        run = VALUES[kind].map(lambda value: field(1, value))
    else:
        run = st.builds(int_run if kind == "int64" else float_run, values, st.booleans())
    lists = message(run).map(lambda content: field(NUMBER[kind], content))
    overwritten = st.sampled_from([b"", ints(9), floats(9), strings(b"9")])
    return message(lists) | st.tuples(overwritten, lists).map(b"".join)


def wild_map(number, values_of):
    """Field `number` of a message, several times over, holding entries with repeated keys."""

    def entries(kind):
        key = st.just(field(1, kind.encode()))
        pair = st.tuples(key, values_of(kind).map(lambda value: field(2, value)))
        return pair.flatmap(st.permutations).map(lambda parts: field(1, b"".join(parts)))

    entry = st.one_of([entries(kind) for kind in VALUES])
    return message(message(entry).map(lambda content: field(number, content)))


def wild_steps(kind):
    return message(wild_feature(kind).map(lambda feature: field(1, feature)))


def values_in(feature, kind):
    return list(getattr(feature, f"{kind}_list").value)


ANY_COUNT = {kind: fl.Feature(dtype, (None,)) for kind, dtype in DTYPE.items()}


@seeded
@given(st.lists(wild_map(1, wild_feature), min_size=1, max_size=3))
def test_examples_agree_with_protobuf(payloads):
    # A first record of empty lists makes every inferred column ragged, like the declared ones.
    payloads = [example(**{kind: build() for kind, build in BUILD.items()}), *payloads]
    parsed = [tf.train.Example.FromString(payload).features.feature for payload in payloads]
    expected = {kind: [values_in(record[kind], kind) for record in parsed] for kind in VALUES}
    assert as_lists(fl.load(tfrecord(payloads), format=fl.Example(ANY_COUNT))) == expected
    assert as_lists(fl.load(tfrecord(payloads))) == expected


@seeded
@given(st.lists(wild_map(2, wild_steps), min_size=1, max_size=2))
def test_feature_lists_agree_with_protobuf(payloads):
    # A file whose first records have no feature at all is refused as messages of another type.
    payloads = [feature_lists(other=[ints(1)]), *payloads]
    parsed = [tf.train.SequenceExample.FromString(p).feature_lists.feature_list for p in payloads]
    expected = {
        kind: [[values_in(step, kind) for step in record[kind].feature] for record in parsed]
        for kind in VALUES
    }
    loaded = fl.load(tfrecord(payloads), format=fl.Example({}, lists=ANY_COUNT))
    assert as_lists(loaded) == expected


@st.composite
def declarations(draw):
    """A kind and a shape for it."""
    kind = draw(KINDS)
    shapes = [(), (None,)] if kind == "bytes" else [(), (None,), (1,), (3,), (2, 2)]
    return kind, draw(st.sampled_from(shapes))


@st.composite
def features(draw, kind, shape):
    """A Feature that usually fits the declaration, but may have another kind or count."""
    fault = draw(st.sampled_from([None] * 4 + ["kind", "count"]))
    if fault == "kind":
        kind = draw(KINDS)
    count = draw(st.integers(0, 4)) if fault == "count" or None in shape else int(np.prod(shape))
    values = draw(st.lists(VALUES[kind], min_size=max(count, fault == "kind"), max_size=count or 1))
    options = {} if kind == "bytes" else {"packed": draw(st.booleans())}
    return BUILD[kind](*values, **options)


def assert_same_outcome(parse, payloads, schema):
    try:
        expected = parse()
    except tf.errors.InvalidArgumentError:
        with pytest.raises(fl.FormatError, match="price"):
            fl.load(tfrecord(payloads), format=schema)
    else:
        assert fl.load(tfrecord(payloads), format=schema)["price"].tolist() == expected


@seeded
@given(declarations(), st.data())
def test_declared_features_agree_with_parse_example(declaration, data):
    kind, shape = declaration
    stored = features(kind, shape).map(lambda feature: example(price=feature, other=ints(1)))
    missing = st.sampled_from([example(), example(price=NO_KIND)])
    payloads = data.draw(st.lists(stored, min_size=1, max_size=3))
    payloads = data.draw(st.permutations(payloads + data.draw(st.lists(missing, max_size=1))))
    default = None
    if None in shape:
        spec = tf.io.RaggedFeature(TF_DTYPE[kind])
    else:
        if data.draw(st.booleans()):
            default = b"default" if kind == "bytes" else np.full(shape, 7, DTYPE[kind]).tolist()
        spec = tf.io.FixedLenFeature(shape, TF_DTYPE[kind], default)

    def parse():
        column = tf.io.parse_example(payloads, {"price": spec})["price"]
        return column.to_list() if None in shape else column.numpy().tolist()

    schema = fl.Example({"price": fl.Feature(DTYPE[kind], shape, default=default)})
    assert_same_outcome(parse, payloads, schema)


@seeded
@given(declarations(), st.data())
def test_declared_lists_agree_with_parse_sequence_example(declaration, data):
    kind, shape = declaration
    stored = st.lists(features(kind, shape), min_size=1, max_size=3).map(
        lambda x: feature_lists(price=x)
    )
    payloads = data.draw(st.lists(stored, min_size=1, max_size=2))
    payloads = data.draw(st.permutations([*payloads, feature_lists(), feature_lists(price=[])]))
    if None in shape:
        spec = tf.io.RaggedFeature(TF_DTYPE[kind])
    else:
        spec = tf.io.FixedLenSequenceFeature(shape, TF_DTYPE[kind], allow_missing=True)

    def parse():
        _, lists, steps = tf.io.parse_sequence_example(payloads, None, {"price": spec})
        if None in shape:
            return lists["price"].to_list()
        rows = zip(lists["price"].numpy(), steps["price"].numpy(), strict=True)
        return [row[:count].tolist() for row, count in rows]

    schema = fl.Example({}, lists={"price": fl.Feature(DTYPE[kind], shape)})
    assert_same_outcome(parse, payloads, schema)


def test_hand_built_bytes_are_what_tensorflow_writes(tmp_path):
    feature = tf.train.Feature(int64_list=tf.train.Int64List(value=[-1, 300]))
    written = tf.train.Example(features=tf.train.Features(feature={"x": feature}))
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        writer.write(written.SerializeToString())
    assert (tmp_path / "a").read_bytes() == tfrecord([example(x=ints(-1, 300))])


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_what_tensorflow_writes_loads(tmp_path, compression):
    with tf.io.TFRecordWriter(str(tmp_path / "a"), compression) as writer:
        for payload in numbered(range(500)):
            writer.write(tf.train.Example.FromString(payload).SerializeToString())
    assert as_lists(fl.load(tmp_path / "a")) == numbered_columns(range(500))


def read_with_tensorflow(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_tensorflow_reads_saved_examples(tmp_path, compression):
    columns = fl.load(tfrecord(numbered(range(300))))
    columns["id"] = -(columns["id"] ** 7)
    columns["embedding"] = np.random.default_rng(0).random((300, 40), "float32")
    fl.save(tmp_path / "a.tfrecord", columns, compression=compression)
    spec = {
        "id": tf.io.FixedLenFeature((), tf.int64),
        "name": tf.io.FixedLenFeature((), tf.string),
        "embedding": tf.io.FixedLenFeature((40,), tf.float32),
        "tokens": tf.io.RaggedFeature(tf.int64),
    }
    payloads = read_with_tensorflow(tmp_path / "a.tfrecord", (compression or "").upper())
    parsed = tf.io.parse_example(payloads, spec)
    assert parsed.pop("tokens").to_list() == columns.pop("tokens").tolist()
    assert {name: value.numpy().tolist() for name, value in parsed.items()} == as_lists(columns)


def test_tensorflow_reads_saved_sequence_examples(tmp_path):
    schema = fl.Example({"id": fl.Feature("int64")}, lists={"words": ANY_COUNT["bytes"]})
    steps = feature_lists(words=[strings(b"a", b"b"), strings(), strings(b"c")])
    columns = fl.load(tfrecord([example(id=ints(5)) + steps, example(id=ints(6))]))
    fl.save(tmp_path / "a.tfrecord", columns, format=schema)
    context, lists, _ = tf.io.parse_sequence_example(
        read_with_tensorflow(tmp_path / "a.tfrecord"),
        {"id": tf.io.FixedLenFeature((), tf.int64)},
        {"words": tf.io.RaggedFeature(tf.string)},
    )
    assert context["id"].numpy().tolist() == [5, 6]
    assert lists["words"].to_list() == [[[b"a", b"b"], [], [b"c"]], []]
