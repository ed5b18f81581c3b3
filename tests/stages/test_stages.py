"""A new kind of stage needs one class and one entry in `STAGES`, and changes no caller."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import fastload as fl
from fastload._core.schema import Column
from fastload._core.stage import BadRecordError, Stage
from fastload._stages import kinds, staged


@dataclass(frozen=True)
class Drop:
    """Drops a random number of leading tokens, and gives the tokens of the field `like` too."""

    like: str


class DropStage(Stage):
    """Ragged and dense outputs, a look at another field, random keys, and bad records."""

    is_random = True

    def __init__(self, source, name, converts, settings):
        self.inputs = (name, converts[name].like)
        self.outputs = {name: source.schema[name]}

    def apply(self, task):
        name, like = self.inputs
        seed, epoch, numbers = task.keys
        rows = []
        for i, tokens in enumerate(task.records[name]):
            if task.records[like][i] < 0:
                task.failures[i] = BadRecordError("the limit is negative")
            most = max(0, task.records[like][i])
            dropped = np.random.default_rng([seed, epoch, numbers[i]]).integers(most + 1)
            rows.append(tokens[dropped:])
        offsets = np.cumsum([0, *map(len, rows)])
        return {name: fl.Ragged(np.concatenate([np.zeros(0, np.int64), *rows]), offsets)}


class Widen:
    """Fills the rows of one read to the length of the longest."""


class WidenStage(Stage):
    def __init__(self, source, name, converts, settings):
        self.inputs = (name,)
        self.outputs = {name: source.schema[name], "length": Column(np.dtype(np.int64))}

    def apply(self, task):
        tokens = task.records[self.inputs[0]]
        if "length" in task.targets:
            task.targets["length"][task.places] = tokens.lengths
        return {self.inputs[0]: tokens}

    def join(self, name, parts):
        rows = [row for part in parts for row in part]
        width = max(map(len, rows))
        return np.array([np.pad(row, (0, width - len(row))) for row in rows])


LENGTHS = np.arange(40) % 7 + 5
TOKENS = fl.Ragged(np.arange(1, LENGTHS.sum() + 1), np.cumsum([0, *LENGTHS]))
DROP = {"tokens": Drop(like="most")}


@pytest.fixture(autouse=True)
def toy_stages(monkeypatch):
    """The reads are cut into several pieces and tasks, however small they are."""
    monkeypatch.setitem(kinds.STAGES, Drop, DropStage)
    monkeypatch.setitem(kinds.STAGES, Widen, WidenStage)
    monkeypatch.setattr(staged, "PIECE_SIZE", 500)
    monkeypatch.setattr(staged, "SMALL_JOB", 0)


def saved(tmp_path, bad=()):
    most = np.full(40, 4)
    most[list(bad)] = -1
    fl.save(path := tmp_path / "a.tfrecord", {"tokens": TOKENS, "most": most, "id": np.arange(40)})
    return path


def by_id(batches):
    return {
        int(i): row.tolist() for b in batches for i, row in zip(b["id"], b["tokens"], strict=True)
    }


def test_random_choices_depend_on_the_record_and_not_on_its_batch_or_thread(tmp_path):
    path = saved(tmp_path)
    expected = by_id(fl.open(path, convert=DROP, threads=1).batches(40, seed=3))
    assert all(TOKENS[i].tolist()[-len(row) :] == row for i, row in expected.items())
    assert {LENGTHS[i] - len(row) for i, row in expected.items()} == {0, 1, 2, 3, 4}
    ds = pickle.loads(pickle.dumps(fl.open(path, convert=DROP, threads=4)))
    assert by_id(ds.batches(7, shuffle=True, seed=3)) == expected
    assert by_id(ds.batches(7, seed=4)) != expected
    joined = by_id(fl.concat([ds, ds]).batches(9, seed=3, shuffle=True))
    assert all(TOKENS[i].tolist()[-len(row) :] == row for i, row in joined.items())


def test_no_rows_give_an_empty_column(tmp_path):
    assert len(fl.open(saved(tmp_path), convert=DROP)[:0]["tokens"]) == 0


def test_bad_record_is_blamed_or_left_out(tmp_path):
    path = saved(tmp_path, bad=[11, 30])
    with pytest.raises(fl.FormatError, match=r"a.tfrecord: record 11 .*'tokens'.*is negative"):
        fl.load(path, convert=DROP, threads=3)
    with pytest.warns(fl.DataLossWarning, match="skipped 2"):
        kept = by_id([fl.load(path, convert=DROP, on_error="skip", threads=3)])
    assert list(kept) == [i for i in range(40) if i not in (11, 30)]
    assert all(row[-1] == TOKENS[i][-1] for i, row in kept.items())


def test_width_can_depend_on_the_rows_that_are_read_and_a_stage_can_add_a_field(tmp_path):
    ds = fl.open(saved(tmp_path), convert={"tokens": Widen()}, threads=3)
    for batch in ds.batches(3, shuffle=True):
        lengths = LENGTHS[batch["id"]]
        assert batch["tokens"].shape == (len(lengths), lengths.max())
        assert batch["length"].tolist() == (batch["tokens"] > 0).sum(1).tolist() == lengths.tolist()
