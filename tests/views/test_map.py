"""`Dataset.map`."""

import pickle
import random
import threading

import numpy as np
import pytest
from image_shards import tar
from pictures import encode, random_pixels

import fastload as fl


@pytest.fixture
def shards(tmp_path):
    """Forty records in two files. Record k has the number k, and k % 5 words."""
    for shard in range(2):
        numbers = np.arange(20) + 20 * shard
        text = [" ".join(["word"] * (k % 5)) for k in numbers]
        fl.save(tmp_path / f"part-{shard}.tfrecord", {"n": numbers, "text": text})
    return fl.open(tmp_path / "part-*.tfrecord", convert={"text": str}, threads=3)


def tokenise(batch):
    return [[len(word) + k for k, word in enumerate(text.split())] for text in batch["text"]]


def draw(record, rng):
    return rng.random()


def test_results_become_columns_of_their_kind():
    def every_kind(n):
        return {
            "int": int(n),
            "flag": bool(n),
            "half": np.float16(n / 2),
            "text": "é" * n,
            "bytes": b"\0" * n,
            "list": [1, 0.5] * n,
            "nested": [[], ["a"]] * n,
            "dense": np.full((2, 1), n, ">u2"),
            "boxes": np.ones((n, 4), "f4"),
            "meta": {"id": n},
        }

    ds = fl.open(np.arange(3)).map(every_kind, ragged=["boxes"])
    assert ds.schema == {
        "int": (np.int64, ()),
        "flag": (bool, ()),
        "half": (np.float16, ()),
        "text": (str, ()),
        "bytes": (bytes, ()),
        "list": (np.float64, (None,)),
        "nested": (str, (None, None)),
        "dense": (np.uint16, (2, 1)),
        "boxes": (np.float32, (None, 4)),
        "meta.id": (np.int64, ()),
    }
    batch = ds[[2, 0]]
    for name in ds.schema.keys() - {"meta.id"}:
        expected = [every_kind(n)[name] for n in (2, 0)]
        assert batch[name].tolist() == [getattr(e, "tolist", lambda e=e: e)() for e in expected]
    assert {name: len(column) for name, column in ds[:0].items()} == dict.fromkeys(ds.schema, 0)
    same = ds.map(lambda batch: batch, batched=True)
    assert same.schema["nested"] == ds.schema["nested"]
    assert same.schema["boxes"] == ds.schema["boxes"]
    assert same[1:]["boxes"].tolist() == ds[1:]["boxes"].tolist()


def test_it_is_lazy_and_a_batched_function_gets_each_batch_whole():
    sizes = []

    def double(batch):
        sizes.append(len(batch))
        return 2 * batch

    ds = fl.open(np.arange(5000)).map(double, batched=True)
    assert sizes == [2]
    assert np.concatenate(list(ds.batches(2000))).tolist() == list(range(0, 10_000, 2))
    assert sorted(sizes) == [2, 1000, 2000, 2000]


def test_tokens_can_be_saved_packed_and_measured(shards, tmp_path):
    tokens = shards.map(tokenise, batched=True)
    expected = [list(range(4, 4 + k % 5)) for k in range(40)]
    fl.save(tmp_path / "web", tokens, format="megatron")
    assert fl.load(tmp_path / "web").tolist() == expected
    assert tokens.lengths().tolist() == list(map(len, expected))
    rows = tokens.convert("u1").pack(8).batches(3)
    assert (
        np.concatenate([b["tokens"].ravel() for b in rows]).tolist()
        == np.concatenate(expected).tolist()
    )


def test_a_reused_buffer_gives_each_record_its_own_values():
    buffer = np.zeros(2)

    def fill(n):
        buffer[:] = n
        return buffer

    assert fl.open(np.arange(3)).map(fill)[:].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_a_generator_depends_on_the_seed_the_epoch_and_the_row_alone(shards):
    def by_row(ds, size, epoch=0, **options):
        batches = ds.numbered().batches(size, **options)
        batches.set_epoch(epoch)
        return {row: x for b in batches for row, x in zip(b["row"], b["data"], strict=True)}

    drawn = shards.map(draw)
    first = by_row(drawn, 7)
    assert len(set(first.values())) == 40
    assert by_row(pickle.loads(pickle.dumps(drawn)), 3, shuffle=True, prefetch=0) == first
    assert by_row(fl.concat(drawn.split([11, 29])), 16, shuffle=True) == first
    assert by_row(drawn.map(float).convert("f8"), 16, shuffle=True) == first
    for other in by_row(drawn, 7, epoch=1), by_row(drawn, 7, seed=1), by_row(drawn.map(draw), 7):
        assert not set(other.values()) & set(first.values())


def test_a_second_parameter_with_a_default_is_left_alone():
    ds = fl.open(np.arange(2))
    assert ds.map(lambda n, step=3: n + step)[:].tolist() == [3, 4]
    assert ds.map(lambda n, rng=None: rng is not None)[:].all()


@pytest.mark.parametrize("generator", [random, np.random])
@pytest.mark.parametrize("transform", [None, lambda batch, _: batch + random.random()])
def test_draws_from_a_global_generator_are_those_without_threads(shards, generator, transform):
    ds = shards.map(lambda _: generator.random())

    def run(prefetch):
        random.seed(0)
        np.random.seed(0)
        batches = ds.batches(3, prefetch=prefetch, transform=transform)
        return [(batch.tolist(), generator.random()) for batch in batches]

    assert run(4) == run(0)


def test_batches_are_mapped_on_several_threads_at_once():
    both = threading.Barrier(2, timeout=20)

    def meet(n):
        if n in (1, 2):
            both.wait()
        return n

    ds = fl.open(np.arange(4), threads=2).map(meet)
    assert [batch.tolist() for batch in ds.batches(1)] == [[0], [1], [2], [3]]


class OwnError(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


@pytest.mark.parametrize("batched", [False, True])
def test_an_exception_keeps_its_type_and_gains_the_row_file_and_record(shards, batched):
    def fail(record):
        if np.any(record["n"] == 27):
            raise OwnError("no ", "good")
        return record["n"]

    ds = shards.select(slice(4, None)).map(fail, batched=batched)
    with pytest.raises(OwnError, match="no good") as caught:
        list(ds.batches(16, shuffle=True))
    (note,) = caught.value.__notes__
    assert all(part in note for part in ("fail", "row 23 ", "part-1.tfrecord: record 7"))


def test_stop_iteration_does_not_end_a_loop_in_silence():
    ds = fl.open(np.arange(9)).map(lambda n: next(iter([n] * int(n != 5))))
    for loop in ds, ds.batches(2):
        with pytest.raises(RuntimeError, match="StopIteration for row 5"):
            list(loop)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (1, 0.5, "float64"),
        (1, 2**63, "doesn't fit"),
        (1, 2**70, "number or an array is needed"),
        (1, None, "NoneType"),
        (1, "1", "str"),
        (1, [1], "shape"),
        (True, 2, "int64"),
        (0.5, 2**53 + 1, "doesn't fit"),
        (np.uint8(1), -1, "doesn't fit"),
        (np.float32(1), 0.1, "doesn't fit"),
        (np.zeros(2), np.zeros(3), r"shape \(3,\).*ragged="),
        (np.zeros(2), np.zeros(1), r"shape \(1,\)"),
        (np.zeros(2), 0.0, r"shape \(\)"),
        ([1], [1.5], "float64"),
        ([1], [[1]], "shape"),
        ([1], 1, "not a list"),
        (["a"], "a", "not a list"),
        ("a", b"a", "not a str"),
        ("a", "\ud800", "surrogate"),
        (b"a", "a", "not bytes"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_with_its_row(shards, usual, odd, message, batched):
    def one(n):
        return odd if n == 27 else usual

    def make(record):
        return {"x": list(map(one, record["n"])) if batched else one(record["n"])}

    ds = shards.map(make, batched=batched)
    with pytest.raises(ValueError, match=rf"row 27 .*part-1.tfrecord: record 7.*'x'.*{message}"):
        list(ds.batches(16))


def test_values_of_other_types_that_fit_are_kept_exactly():
    values = [np.uint64(1), 2**64 - 1, np.int8(3), True]
    assert fl.open(np.arange(4)).map(values.__getitem__)[:].tolist() == [1, 2**64 - 1, 3, 1]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda n: None, {}, "row 0.*NoneType"),
        (lambda n: (n, n), {}, "row 0.*Give a dict"),
        (lambda n: {}, {}, "no fields"),
        (lambda n: {1: n}, {}, "must be strings"),
        (lambda n: {"x": []}, {}, "shows no type"),
        (lambda n: {"x": [{"a": 1}]}, {}, "dict"),
        (lambda n: {"x": n} if n < 5 else {"y": n}, {}, r"row 5.*\['y'\], but .*\['x'\]"),
        (lambda n: {"x": np.ones(2)}, {"ragged": "y"}, "ragged names 'y'"),
        (lambda n: np.ones(2), {"ragged": "y"}, "ragged=True"),
        (lambda n: {"x": n}, {"ragged": "x"}, "one number"),
        (lambda batch: batch[:2], {"batched": True}, "row 0.* has 9 rows, not 2"),
        (lambda batch: {"x": "ab"}, {"batched": True}, "a list or an array for each field"),
    ],
)
def test_a_result_that_is_no_record_is_refused(function, options, message):
    with pytest.raises(ValueError, match=message):
        fl.open(np.arange(9)).map(function, **options)[:]


def test_no_records_show_no_fields():
    with pytest.raises(ValueError, match="no records"):
        fl.open(np.arange(0)).map(int)


@pytest.mark.parametrize("change", [-1, 1])
def test_a_document_whose_length_changes_after_packing_is_never_cut(shards, change):
    length = 4
    rows = shards.map(lambda _: [1] * length).convert("i4").pack(8)
    length += change
    with pytest.raises(ValueError, match=rf"part-0.tfrecord.*has {length} values, but had 4"):
        rows[0]


def test_a_function_never_sees_a_lost_image(tmp_path):
    members = []
    for k in range(8):
        png = b"junk" if k in (0, 4, 5) else encode(random_pixels(4, 4, 3), "PNG")
        members += [(f"{k}.png", png), (f"{k}.cls", b"%d" % k)]
    (tmp_path / "a.tar").write_bytes(tar(members))
    ds = fl.open(tmp_path / "a.tar", convert={"png": fl.Image(4)}, on_error="skip")
    seen = set()

    def describe(record):
        seen.add(int(record["cls"]))
        return {"cls": record["cls"], "key": record["__key__"]}

    mapped = fl.concat(ds.map(describe).convert({"key": str}).split([3, 5]))
    with pytest.warns(fl.DataLossWarning):
        batches = [(b["cls"].tolist(), b["key"].tolist()) for b in mapped.batches(2)]
    assert batches == [([1], ["1"]), ([2, 3], ["2", "3"]), ([], []), ([6, 7], ["6", "7"])]
    assert seen == {1, 2, 3, 6, 7}
