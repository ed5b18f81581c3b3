"""Small batches are read several at a time, and must be what they would have been alone."""

import numpy as np
import pytest

import fastload as fl
from fastload._batching import pipeline
from fastload._batching.bundles import BUNDLE_SIZE, MOST_STEPS, bundled
from fastload._core.schedule import Step


@pytest.fixture
def reads(monkeypatch):
    """The number of rows in each read."""
    counts, read = [], pipeline.take

    def counting(source, rows, *arguments):
        counts.append(len(rows))
        return read(source, rows, *arguments)

    monkeypatch.setattr(pipeline, "take", counting)
    return counts


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 3, "pad_last": True}])
def test_each_batch_holds_its_own_records(tmp_path, shuffle, ranks):
    words = [b"w" * (k % 5) for k in range(1000)]
    tokens = [[*range(k % 7)] for k in range(1000)]
    lengths = np.cumsum([0, *map(len, tokens)])
    columns = {
        "row": np.arange(1000),
        "word": fl.Strings(np.frombuffer(b"".join(words), "u1"), np.cumsum([0, *map(len, words)])),
        "tokens": fl.Ragged(np.concatenate(tokens).astype("i8"), lengths),
    }
    fl.save(tmp_path / "a.tfrecord", columns)
    with fl.open(tmp_path / "a.tfrecord") as ds:
        alone = [*ds.batches(7, shuffle=shuffle, prefetch=0, **ranks)]
        batches = [*ds.batches(7, shuffle=shuffle, **ranks)]
    assert [b["row"].tolist() for b in batches] == [b["row"].tolist() for b in alone]
    for batch in batches:
        assert batch["word"].tolist() == [words[k] for k in batch["row"]]
        assert batch["tokens"].tolist() == [tokens[k] for k in batch["row"]]
        assert batch["tokens"].offsets[[0, -1]].tolist() == [0, len(batch["tokens"].values)]
        assert batch["row"].flags.carray


def test_bundles_double_up_to_their_limit(reads):
    assert len([*fl.open(np.arange(200), threads=1).batches(2, shuffle=True)]) == 100
    assert reads == [2, 4, 8, 16, 32, 2 * MOST_STEPS, 2 * MOST_STEPS, 10]


@pytest.mark.parametrize("options", [{"prefetch": 0}, {"transform": lambda batch, rng: batch}])
def test_some_loops_read_each_batch_alone(reads, options):
    assert len([*fl.open(np.arange(40)).batches(2, **options)]) == 20
    assert reads == [2] * 20


def test_large_batches_are_read_alone(reads):
    assert len([*fl.open(np.zeros((8, BUNDLE_SIZE // 2 + 1), "u1")).batches(1)]) == 8
    assert reads == [1] * 8


def test_writing_to_a_batch_leaves_the_others_alone():
    for number, batch in enumerate(fl.open(np.arange(100)).batches(2)):
        assert batch.tolist() == [2 * number, 2 * number + 1]
        batch[:] = -1
    assert number == 49


def test_an_error_waits_for_its_own_batch():
    values = np.arange(200) % 100
    values[51] = 300
    batches = fl.open(values, convert="uint8").batches(2)
    epoch = iter(batches)
    assert np.concatenate([next(epoch) for _ in range(25)]).tolist() == [*range(50)]
    with pytest.raises(fl.CheckError, match="element 1 in tensor, value: 300"):
        next(epoch)
    assert batches.state_dict()["position"] == 50


def test_steps_before_a_fault_are_given_first():
    def steps():
        yield from ((Step(k, range(k, k + 1), k + 1), ()) for k in range(5))
        raise OSError("the stream broke")

    bundles = bundled(steps(), MOST_STEPS)
    assert [len(next(bundles)) for _ in range(3)] == [1, 2, 2]
    with pytest.raises(OSError, match="the stream broke"):
        next(bundles)
