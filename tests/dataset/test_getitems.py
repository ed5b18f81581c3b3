"""torch's DataLoader reads a batch in one gather, and gives what it gives record by record."""

import numpy as np
import pytest

import fastload as fl

torch = pytest.importorskip("torch")
data = torch.utils.data

WORDS = fl.Strings(b"a\0bcdefghijk", [0, 2, 2, 3, 5, 6, 9, 12])
PAIRS = fl.Ragged(np.arange(14), np.arange(0, 15, 2))
DTYPES = ["?", "u1", "i1", "i2", ">i4", "i8", "f2", "f4", "f8", "c8"]
SOURCES = {
    "scalars": {dtype: np.arange(7).astype(dtype) for dtype in DTYPES},
    "fields": {"x": np.arange(42, dtype="u2").reshape(7, 2, 3), "word": WORDS, "pair": PAIRS},
    "array": np.arange(14.0).reshape(7, 2),
    "labels": np.arange(7),
    "strings": WORDS,
}


class ByRecord:
    def __init__(self, ds):
        self.ds = ds

    def __len__(self):
        return len(self.ds)

    def __getitem__(self, row):
        return self.ds[row]


def spelled(value):
    """Types, dtypes and values, in a form that compares with ==."""
    if isinstance(value, dict):
        return type(value), [(name, spelled(each)) for name, each in value.items()]
    if isinstance(value, list):
        return type(value), [*map(spelled, value)]
    return (type(value), value.dtype, value.tolist()) if hasattr(value, "dtype") else value


def epoch(ds, **options):
    options = {"batch_size": 3, "sampler": [4, 0, 0, -1, 2, 1, 3]} | options
    return spelled(list(data.DataLoader(ds, **options)))


def drop_first(records):
    if len(records) > 1:
        del records[0]
    return data.default_collate(records)


@pytest.mark.parametrize("collate", [None, lambda records: records, drop_first])
@pytest.mark.parametrize("name", SOURCES)
def test_batches_are_those_of_single_records(name, collate):
    ds = fl.open(SOURCES[name])
    assert epoch(ds, collate_fn=collate) == epoch(ByRecord(ds), collate_fn=collate)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_batch_is_read_in_one_gather(depth, monkeypatch):
    ds = subset = fl.open(SOURCES["array"])
    gathers, read = [], ds._read
    monkeypatch.setattr(ds, "_read", lambda rows: gathers.append(read(rows)) or gathers[-1])
    for _ in range(depth):
        subset = data.Subset(subset, range(6, -1, -1))
    [batch] = data.DataLoader(subset, 7)
    assert batch.tolist() == SOURCES["array"][:: (-1) ** depth].tolist()
    assert [len(gather) for gather in gathers] == [7]


def test_a_direct_call_gives_records():
    ds = fl.open(SOURCES["fields"])
    assert spelled(ds.__getitems__([5, 1])) == spelled([ds[5], ds[1]])
    assert ds.__getitems__([]) == []
    with pytest.raises(IndexError):
        ds.__getitems__([7])


def test_a_wrapper_that_forwards_attributes_can_turn_the_gather_off():
    class Doubled(ByRecord):
        __getitems__ = None

        def __getattr__(self, name):
            return getattr(self.ds, name)

        def __getitem__(self, row):
            return 2 * self.ds[row]

    doubled = Doubled(fl.open(np.arange(3)))
    for ds in (doubled, data.Subset(doubled, range(3))):
        assert next(iter(data.DataLoader(ds, 3))).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("name", "kind"), [("array", np.ndarray), ("array", torch.Tensor), ("labels", np.int64)]
)
def test_a_users_rule_for_default_collation_is_followed(name, kind, monkeypatch):
    rules = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(rules, kind, lambda records, **_: len(records))
    assert list(data.DataLoader(fl.open(SOURCES[name]), 4)) == [4, 3]


@pytest.mark.parametrize("sampler", [[[0, 1], [4, 2]], [slice(2), slice(3, 5)], torch.arange(5)])
def test_samplers_may_give_any_index(sampler):
    ds = fl.open(SOURCES["array"])
    assert epoch(ds, sampler=sampler) == epoch(ByRecord(ds), sampler=sampler)
