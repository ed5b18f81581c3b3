"""Each view's arguments, limits and costs."""

import gzip
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastload as fl
from fastload._core.rows import Runs
from fastload._tables.fixed import FixedTable


def numbers(count):
    return fl.open(np.arange(count))


def zeros(count):
    return fl.open(np.broadcast_to(np.uint8(0), (count,)))


def documents(*lengths):
    return fl.Ragged(np.arange(sum(lengths)), np.cumsum([0, *lengths]))


TEN = numbers(10)
TEXTS = fl.open(documents(3, 0, 6))
REFUSED = [
    (lambda: TEN.select(3), "a slice or a one-dimensional array"),
    (lambda: TEN.select([0.5]), "array of integers"),
    (lambda: TEN.shuffled(-1), "seed must be an integer"),
    (lambda: TEN.shuffled(2**64), "less than 2\\*\\*64"),
    (lambda: TEN.split([3, 3]), "add up to 6, but there are 10"),
    (lambda: TEN.split([0.5, 0.4]), "add up to 1, not 0.9"),
    (lambda: TEN.split([12, -2]), "at least 0, not -2"),
    (lambda: TEN.split([np.nan, 1.0]), "finite"),
    (lambda: TEN.split([True, 9]), "not True"),
    (lambda: TEN.split(0.5), "a list of at least one number"),
    (lambda: TEN.split([]), "a list of at least one number"),
    (lambda: TEN.numbered("data"), "no field has yet"),
    (lambda: TEN.numbered(None), "must be a string"),
    (lambda: TEN.pack(2), "one axis of variable length"),
    (lambda: TEXTS.numbered().pack(2), "field 'row' is int64"),
    (lambda: TEXTS.pack(0), "size must be an integer"),
    (lambda: TEXTS.pack(2, step=0), "step must be an integer"),
    (lambda: TEXTS.pack(2**31), "less than 2\\*\\*31"),
    (lambda: fl.open({"positions": documents(2)}).pack(2), "already has"),
    (lambda: fl.mix([TEXTS], [1], length=2**60).pack(2), "Pack the datasets first"),
    (lambda: fl.concat([]), "at least one Dataset"),
    (lambda: fl.concat(TEN), "at least one Dataset"),
    (lambda: fl.concat([TEN, np.arange(3)]), "at least one Dataset"),
    (lambda: fl.concat([TEN, zeros(3)]), "dataset 1 holds uint8 .* dataset 0 holds int64"),
    (lambda: fl.concat([fl.open({"x": np.arange(3)}), TEN]), "holds int64 .* holds x: int64"),
    (lambda: fl.concat([zeros(2**62)] * 2), "more than an int64 can count"),
    (lambda: fl.mix([TEN, TEN], [1]), "2 datasets, but 1 weights"),
    (lambda: fl.mix([TEN, TEN], [0, 0.0]), "more than 0"),
    (lambda: fl.mix([TEN, TEN], [1, np.inf]), "finite"),
    (lambda: fl.mix([TEN, TEN], {1: 2, 3: 4}), "a list of at least one number"),
    (lambda: fl.mix([TEN, numbers(0)], [1, 1]), "dataset 1 has no records"),
    (lambda: fl.mix([TEN], [1], length=2**63), "less than 2\\*\\*63"),
    (lambda: fl.mix([TEN], [1], shuffle="blocks"), "True or False"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("rows", [[10], [-11], range(11), range(-11, -2), [True] * 9])
def test_select_refuses_rows_that_do_not_exist(rows):
    with pytest.raises(IndexError):
        TEN.select(rows)


def test_select_does_not_follow_later_changes_to_its_rows():
    rows = np.array([1, 2])
    view = TEN.select(rows)
    rows[0] = 99
    assert view[:].tolist() == pickle.loads(pickle.dumps(view))[:].tolist() == [1, 2]


def test_huge_steps_give_one_record():
    assert TEN.select(range(3, 4, 10**30)).select(slice(None, None, -(10**30)))[[0]].tolist() == [3]
    assert TEXTS.pack(2, step=10**30)[:]["tokens"].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("shares", "count", "expected"),
    [
        ([0.99, 0.01], 10**12, [99 * 10**10, 10**10]),
        ([0.25] * 4, 10, [2, 3, 3, 2]),
        ([0.1] * 10, 10, [1] * 10),
        (np.float32([0.7, 0.2, 0.1]), 10, [7, 2, 1]),
        ([0, 1.0], 3, [0, 3]),
        ([0.5, 0.5], 0, [0, 0]),
    ],
)
def test_shares_cut_at_their_rounded_sums(shares, count, expected):
    assert [len(part) for part in zeros(count).split(shares)] == expected


def test_concat_joins_formats_and_bare_columns_of_any_name(tmp_path):
    fl.save(tmp_path / "a.npy", np.arange(3, dtype="u1"))
    fl.save(tmp_path / "b.tfrecord", {"label": np.array([7, 8]), "other": np.array([0, 0])})
    parts = (
        fl.open(tmp_path / "a.npy", convert="i8"),
        fl.open(tmp_path / "b.tfrecord", fields="label"),
    )
    assert fl.concat(parts)[:].tolist() == [0, 1, 2, 7, 8]
    assert fl.concat(parts[::-1])[[4, 0]].tolist() == [2, 7]
    assert (fl.concat(parts).format, fl.concat([parts[0]] * 2).format) == (None, "npy")


def test_pack_names_the_record_whose_fields_differ_in_length(tmp_path):
    columns = {"ids": documents(2, 3, 1), "mask": documents(2, 2, 1)}
    fl.save(tmp_path / "a.tfrecord", columns)
    with pytest.raises(fl.FormatError, match=r"a.tfrecord: record 1 .*'mask' has 2 .*'ids' has 3"):
        fl.open(tmp_path / "a.tfrecord").select([0, 1]).pack(2)
    with pytest.raises(ValueError, match=r"record 1: field 'mask' has 2 values"):
        fl.open(columns).pack(2)


def test_pack_converts_and_keeps_the_shape_of_a_value():
    frames = fl.Ragged(np.arange(10, dtype="u1").reshape(5, 2), [0, 3, 5])
    rows = fl.open(frames, convert="float32").pack(2)[:]
    assert rows["tokens"].dtype == np.float32
    assert rows["tokens"].tolist() == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]
    assert (rows["positions"].dtype, rows["positions"].tolist()) == (np.int32, [[0, 1], [0, 0]])


def test_pack_measures_long_documents_of_a_file_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("fastload._core.rows.MEASURED_AT_A_TIME", 1000)
    fl.save(tmp_path / "a.tfrecord", {"ids": documents(*range(30))})
    rows = fl.open(tmp_path / "a.tfrecord").pack(435)[0]
    assert rows["positions"].tolist() == [k for length in range(30) for k in range(length)]


def test_pack_of_many_documents_on_several_threads():
    lengths = np.random.default_rng(0).integers(3, size=100_000)
    rows = fl.open(documents(*lengths), threads=3).pack(100)[:]
    assert (rows["tokens"].ravel() == np.arange(lengths.sum() // 100 * 100)).all()
    within = rows["tokens"] - np.repeat(np.cumsum(lengths) - lengths, lengths)[rows["tokens"]]
    assert (rows["positions"] == np.minimum(within, np.arange(100))).all()


def test_pack_reaches_values_past_2_to_the_32():
    long = fl.open(fl.Ragged(np.arange(2**20).astype("u1"), [0, 2**20]))
    packed = fl.mix([long], [1], length=5000, shuffle=False).pack(4, step=1)
    row = packed[4999 * 2**20 - 2]
    assert len(packed) == 5000 * 2**20 - 3
    assert (row["tokens"].tolist(), row["positions"].tolist()) == ([254, 255, 0, 1], [0, 1, 0, 1])


@pytest.mark.memory
def test_views_of_10_to_the_12_records_take_no_memory_for_each():
    ds = zeros(10**12)
    tracemalloc.start()
    try:
        view = ds.numbered().select(range(10**12)).split([0.5, 0.5])[1].shuffled()
        batch = next(iter(fl.concat([view, view]).batches(8, shuffle=True, prefetch=0)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch["row"].min() >= 5 * 10**11
    assert peak < 1 << 20


def python_calls(function):
    calls = []
    sys.setprofile(lambda *event: calls.append(event[1]))
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls.count("call")


def test_a_read_of_a_mix_visits_only_the_sources_that_it_needs():
    few, many = (fl.mix([TEN.select(range(10)) for _ in range(k)], [1] * k) for k in (4, 400))
    few[:4], many[:4]
    assert python_calls(lambda: many[:4]) == python_calls(lambda: few[:4])


def test_rows_are_not_mapped_one_by_one():
    view = fl.mix([fl.open(documents(*[5] * 400)).shuffled().pack(4)] * 2, [1, 2]).numbered()
    view[:9]
    assert python_calls(lambda: view[:500]) == python_calls(lambda: view[:9])


def test_a_split_passes_ranges_and_runs_on_whole(monkeypatch):
    asked, read = [], FixedTable.read
    monkeypatch.setattr(FixedTable, "read", lambda s, r, *a: asked.append(r) or read(s, r, *a))
    part = fl.concat([TEN, numbers(100)]).split([20, 90])[1]
    assert part[5:8].tolist() == [15, 16, 17]
    assert part.windows(3)[[2, 0]].tolist() == [[16, 17, 18], [10, 11, 12]]
    assert asked[0] == range(15, 18)
    assert isinstance(asked[1], Runs)


def test_a_split_of_a_gzip_file_streams_in_order(tmp_path, cache):
    tokens = np.arange(50_000, dtype="<u2")
    (tmp_path / "tokens.gz").write_bytes(gzip.compress(tokens.tobytes()))
    parts = fl.open(tmp_path / "tokens.gz", format=fl.Layout("<u2")).split([0.2, 0.8])
    assert (np.concatenate([*fl.concat(parts).batches(999)]) == tokens).all()
    assert (np.concatenate([*parts[1].windows(10).batches(99)]).ravel() == tokens[10_000:]).all()
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_one_field_of_windows_keeps_the_edges_of_the_others(tmp_path):
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path in paths:
        np.save(path, np.arange(3))
    windows = fl.open({"files": paths, "whole": np.arange(6)}).windows(2)
    assert windows._field("whole")[:].tolist() == [[0, 1], [3, 4]]


def test_windows_of_columns_without_records():
    assert numbers(0).numbered().windows(2)[:]["row"].shape == (0, 2)


def test_signatures_tell_views_apart_and_name_no_path(tmp_path):
    fl.save(tmp_path / "secret.npy", np.arange(10))
    ds = fl.open(tmp_path / "secret.npy")
    a, b = ds.split([5, 5])
    views = [a, b, ds.select([1, 2]), ds.select([2, 1]), ds.shuffled(), ds.shuffled(1)]
    views += [
        a.shuffled(),
        b.shuffled(),
        a.numbered(),
        b.numbered(),
        ds.windows(2),
        ds.windows(2, 1),
    ]
    views += [fl.concat([a, b]), fl.concat([b, a]), fl.mix([a, b], [1, 1]), fl.mix([a, b], [1, 2])]
    views += [fl.mix([a, b], [1, 1], seed=1), fl.mix([a, b], [1, 1], shuffle=False)]
    views += [TEXTS.pack(2), TEXTS.pack(2, 1), TEXTS.shuffled().pack(2)]
    signatures = {view._source.signature() for view in views}
    assert len(signatures) == len(views)
    assert not any("secret" in signature for signature in signatures)
    assert (
        ds._source.signature()
        == fl.open({"a": np.arange(2), "b": np.arange(2)})._source.signature()
        == ""
    )


def test_closing_a_view_or_its_parent_leaves_the_other_usable(tmp_path):
    fl.save(tmp_path / "a.npy", np.arange(4))
    ds = fl.open(tmp_path / "a.npy")
    first, second = ds.split([2, 2])
    both = fl.concat([second, first])
    first.close()
    assert ds[:].tolist() == [0, 1, 2, 3]
    ds.close()
    assert both[:].tolist() == pickle.loads(pickle.dumps(both))[:].tolist() == [2, 3, 0, 1]
    for call in (ds.shuffled, ds.numbered, lambda: fl.mix([second, first], [1, 1])):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_threads_share_a_view():
    view = fl.mix([fl.open(documents(*range(90))).shuffled().pack(4)] * 2, [1, 2])
    with ThreadPoolExecutor(4) as pool:
        reads = [*pool.map(lambda _: view[:]["tokens"], range(8))]
    assert (np.array(reads) == view[:]["tokens"]).all()


def test_dask_reads_one_field_of_a_view():
    pytest.importorskip("dask.array")
    from fastload.dask import to_array

    view = fl.mix([TEXTS.pack(2), TEXTS.shuffled().pack(2)], [1, 2]).numbered()
    for name, expected in view[:].items():
        array = pickle.loads(pickle.dumps(to_array(view, field=name, chunks=3)))
        assert array.compute(scheduler="sync").tolist() == expected.tolist()
