"""tf.train.SequenceExample: feature lists as a Ragged over steps."""

import numpy as np
import pytest
from tfrecords import as_lists, example, feature_lists, floats, ints, strings, tfrecord, write

import fastload as fl
from fastload import Feature

CLIPS = [
    example(id=ints(0)) + feature_lists(frames=[strings(b"a"), strings(b"bc")]),
    example(id=ints(1)),
    feature_lists(frames=[]) + example(id=ints(2)),
    example(id=ints(3)) + feature_lists(frames=[strings(b"")]),
]
SCHEMA = fl.Example({"id": Feature("int64")}, lists={"frames": Feature(bytes)})


@pytest.mark.parametrize("format", [None, SCHEMA], ids=["inferred", "declared"])
def test_lists_join_the_context_and_an_absent_one_has_no_steps(format):
    loaded = fl.load(tfrecord(CLIPS), format=format)
    assert as_lists(loaded) == {"id": [0, 1, 2, 3], "frames": [[b"a", b"bc"], [], [], [b""]]}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("feature", "steps", "kind", "row"),
    [
        (Feature("int64"), [ints(1), ints(2)], np.ndarray, [1, 2]),
        (Feature("float32", (2,)), [floats(1, 2), floats(3, 4)], np.ndarray, [[1, 2], [3, 4]]),
        (Feature("int64", (None,)), [ints(1, 2), ints()], fl.Ragged, [[1, 2], []]),
        (Feature(bytes), [strings(b"a"), strings(b"b")], fl.Strings, [b"a", b"b"]),
        (Feature(bytes, (None,)), [strings(b"a", b"b"), strings()], fl.Ragged, [[b"a", b"b"], []]),
    ],
)
def test_steps_follow_the_rule_for_records(feature, steps, kind, row, declared):
    data = tfrecord([feature_lists(x=steps), feature_lists(x=steps[:1])])
    column = fl.load(data, format=fl.Example({}, lists={"x": feature}) if declared else None)["x"]
    assert type(column.values) is kind
    assert column.tolist() == [row, row[:1]]


def test_raw_steps_are_viewed_as_arrays():
    schema = fl.Example({}, lists={"x": Feature("uint8", (2,), raw=True)})
    data = tfrecord([feature_lists(x=[strings(b"\1\2"), strings(b"\3\4")])])
    assert fl.load(data, format=schema)["x"].tolist() == [[[1, 2], [3, 4]]]


def test_last_of_a_repeated_list_wins():
    data = tfrecord([feature_lists(x=[ints(9), ints(9)]) + feature_lists(x=[ints(1)])])
    assert fl.load(data)["x"].tolist() == [[1]]


@pytest.mark.parametrize("step", [ints(1, 2), ints(), floats(1)], ids=["two", "none", "float"])
def test_wrong_step_is_named_with_its_list_and_record(step):
    data = tfrecord([feature_lists(beats=[ints(1)]), feature_lists(beats=[ints(1), step])])
    with pytest.raises(fl.FormatError, match="beats") as caught:
        fl.load(data, format=fl.Example({}, lists={"beats": Feature("int64")}))
    assert caught.value.record == 1


def test_dataset_infers_lists_and_gathers_their_rows(tmp_path):
    with fl.open(write(tmp_path / "clips.tfrecord", CLIPS)) as ds:
        assert ds.format == SCHEMA
        assert as_lists(ds[[3, 1, 0]]) == {"id": [3, 1, 0], "frames": [[b""], [], [b"a", b"bc"]]}
