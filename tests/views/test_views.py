"""Random nests of views, beside the same operations on Python lists."""

import pickle
import pickletools
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pytest

import fastload as fl


@dataclass
class Model:
    """A dataset, and what it should hold: a dict for each record, and the edges of its files."""

    ds: fl.Dataset
    records: list
    edges: list = None

    def __post_init__(self):
        assert len(self.ds) == len(self.records)
        self.edges = self.edges or [0, len(self.records)]

    def at(self, rows):
        return [self.records[row] for row in rows]

    @property
    def fields(self):
        return self.ds.schema


def as_records(batch):
    columns = [column.tolist() for column in batch.values()]
    return [dict(zip(batch, record, strict=True)) for record in zip(*columns, strict=True)]


def ragged(lists, dtype):
    values = np.array([value for each in lists for value in each], dtype)
    return fl.Ragged(values, [0, *accumulate(map(len, lists))])


def columns_of(kind, count, rng):
    documents = [rng.integers(1000, size=rng.choice([0, 0, 1, 3, 9])) for _ in range(count)]
    if kind == "documents":
        return {"ids": ragged(documents, "i8"), "mask": ragged([d % 2 for d in documents], "f4")}
    dense = {"x": rng.integers(1000, size=(count, 2)), "y": rng.random(count, "f4")}
    if kind == "dense":
        return dense
    words = ragged([document % 256 for document in documents], "u1")
    return dense | {"ids": ragged(documents, "i8"), "word": fl.Strings(words.values, words.offsets)}


FEATURES = {
    "x": fl.Feature("int64", (2,)),
    "y": fl.Feature("float32"),
    "ids": fl.Feature("int64", (None,)),
    "mask": fl.Feature("float32", (None,)),
    "word": fl.Feature(bytes),
}


def source(kind, rng, folder):
    """In memory or in a few files, which may be compressed or empty."""
    suffix = rng.choice(["", ".tfrecord", ".tfrecord.gz", ".npy", ".npy.gz"])
    if not suffix or ("npy" in suffix and kind != "dense"):
        columns = columns_of(kind, rng.choice([0, 1, 7, 30]), rng)
        return Model(fl.open(columns), as_records(columns))
    shards = [columns_of(kind, count, rng) for count in rng.choice([0, 2, 11, 20], size=2)]
    stems = [f"{folder}/{rng.integers(2**60)}" for _ in shards]
    for stem, shard in zip(stems, shards, strict=True):
        for name, data in shard.items() if "npy" in suffix else [("", shard)]:
            fl.save(stem + name + suffix, data)
    if "npy" in suffix:
        ds = fl.open({name: [stem + name + suffix for stem in stems] for name in shards[0]})
    else:
        format = fl.Example({name: FEATURES[name] for name in shards[0]})
        ds = fl.open([stem + suffix for stem in stems], format=format)
    each = [*map(as_records, shards)]
    return Model(ds, each[0] + each[1], [0, *accumulate(map(len, each))])


def numbers(count, first=0):
    return fl.open(np.arange(first, first + count))


def random_rows(count, rng):
    match rng.integers(4) if count else 0:
        case 0:
            ends = [None, None, *rng.integers(-count - 2, count + 2, size=2).tolist()]
            return slice(rng.choice(ends), rng.choice(ends), rng.choice([1, 1, 2, -1, -3]))
        case 1:
            return range(*rng.integers(-count, count, size=2), rng.choice([-2, -1, 2]))
        case 2:
            return rng.random(count) < 0.7
    return rng.integers(-count, count, size=rng.integers(2 * count))


def indices(rows, count):
    return np.arange(count)[np.array(rows, int) if isinstance(rows, range) else rows].tolist()


def part(model, ds, start, stop):
    edges = [min(max(edge, start), stop) - start for edge in model.edges]
    return Model(ds, model.records[start:stop], edges)


def select(model, rng, other):
    rows, count = random_rows(len(model.records), rng), len(model.records)
    chosen = indices(rows, count)
    if isinstance(rows, slice) and rows.step == 1 and chosen:
        return part(model, model.ds.select(rows), chosen[0], chosen[-1] + 1)
    return Model(model.ds.select(rows), model.at(chosen))


def split(model, rng, other):
    cuts = [0, *sorted(rng.integers(len(model.records) + 1, size=2)), len(model.records)]
    k = np.diff(cuts).argmax()
    return part(model, model.ds.split(np.diff(cuts))[k], cuts[k], cuts[k + 1])


def shuffled(model, rng, other):
    seed = rng.integers(100)
    return Model(model.ds.shuffled(seed), model.at(numbers(len(model.ds)).shuffled(seed)[:]))


def numbered(model, rng, other):
    name = f"row{len(model.fields)}"
    records = [record | {name: row} for row, record in enumerate(model.records)]
    return Model(model.ds.numbered(name), records, model.edges)


def windows(model, rng, other):
    if any(dtype is bytes or None in shape for dtype, shape in model.fields.values()):
        return model
    size, step = rng.integers(1, 4, size=2)
    files = [range(start, stop - size + 1, step) for start, stop in pairwise(model.edges)]
    runs = [model.records[first : first + size] for file in files for first in file]
    records = [{name: [each[name] for each in run] for name in model.fields} for run in runs]
    return Model(model.ds.windows(size, step), records, [0, *accumulate(map(len, files))])


def pack(model, rng, other):
    if not all(shape == (None,) for _, shape in model.fields.values()):
        return model
    size, step = rng.integers(1, 8, size=2)
    flat = {name: [v for each in model.records for v in each[name]] for name in model.fields}
    within = [k for each in model.records for k in range(len(each["ids"]))]
    records = [
        {name: values[first : first + size] for name, values in flat.items()}
        | {"positions": [min(k, within[first + k]) for k in range(size)]}
        for first in range(0, len(within) - size + 1, step)
    ]
    return Model(model.ds.pack(size, step), records)


def companions(model, rng, other):
    found = [model, other(), select(model, rng, other), shuffled(model, rng, other)]
    found = [each for each in found if each.fields == model.fields]
    return [found[k] for k in rng.permutation(len(found))[: rng.integers(1, 5)]]


def concat(model, rng, other):
    models = companions(model, rng, other)
    starts = [0, *accumulate(len(each.records) for each in models)]
    edges = [start + edge for start, m in zip(starts, models, strict=False) for edge in m.edges]
    records = [record for each in models for record in each.records]
    return Model(fl.concat(each.ds for each in models), records, edges)


def mix(model, rng, other):
    models = companions(model, rng, other)
    counts = [len(each.records) for each in models]
    weights = [rng.choice([1e-30, 0.3, 1, 5]) if count else 0 for count in counts]
    if not any(weights):
        return model
    options = {"length": rng.integers(60), "shuffle": rng.random() < 0.5, "seed": rng.integers(9)}
    # The order itself is held to a plain implementation in test_view_orders.py.
    order = fl.mix(numbers(sum(counts)).split(counts), weights, **options)[:]
    records = [record for each in models for record in each.records]
    return Model(
        fl.mix([each.ds for each in models], weights, **options), [records[k] for k in order]
    )


STEPS = [select, split, shuffled, numbered, windows, pack, concat, mix]
KINDS = {
    "dense": [*STEPS, windows],
    "mixed": STEPS,
    "documents": [select, split, shuffled, concat, mix, pack],
}


def nest(kind, rng, folder):
    model = source(kind, rng, folder)
    steps = [*rng.choice(KINDS[kind], size=rng.integers(1, 5))]
    if kind == "documents":
        steps += [pack, *rng.choice(STEPS, size=rng.integers(3))]
    for step in steps:
        # An empty dataset is checked too, but most nests should have something to read.
        made = step(model, rng, lambda: source(kind, rng, folder))
        model = made if made.records or not model.records or rng.random() < 0.1 else model
    return model


def bag(records):
    return Counter(map(repr, records))


def check_reads(model, rng):
    count = len(model.records)
    assert as_records(model.ds[:]) == model.records
    assert as_records(model.ds[:0]) == []
    for _ in range(3):
        rows = random_rows(count, rng)
        assert as_records(model.ds[rows]) == model.at(indices(rows, count))


def check_out(model, rng):
    rows = random_rows(len(model.records), rng)
    expected, out, wide = model.at(indices(rows, len(model.records))), {}, {}
    for name, (dtype, shape) in model.fields.items():
        if dtype is not bytes and None not in shape:
            order = rng.choice(["C", "F"])
            wide[name] = np.full((2 * len(expected), *shape, 2), -7, dtype, order)
            out[name] = wide[name][::-2, ..., 0]
    if out:
        assert as_records(model.ds.take(rows, out=out)) == expected
    assert all((each[..., 1] == -7).all() and (each[::2] == -7).all() for each in wide.values())


def check_epochs(model, rng):
    size = rng.integers(3, 12)
    for shuffle in (False, True, "blocks"):
        options = {"shuffle": shuffle, "drop_last": False, "prefetch": rng.integers(2)}
        world = rng.integers(1, 3) if shuffle else 1
        ranks = [model.ds.batches(size, rank=r, world_size=world, **options) for r in range(world)]
        seen = [record for rank in ranks for batch in rank for record in as_records(batch)]
        assert bag(seen) == bag(model.records) if shuffle else seen == model.records


def check_resume(model, rng):
    options = {"shuffle": True, "drop_last": False, "prefetch": 0}
    before = [model.ds.batches(2, rank=r, world_size=2, **options) for r in range(2)]
    seen = [record for rank in before for record in as_records(next(iter(rank)))]
    data = pickle.dumps(model.ds)
    names = [arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str)]
    assert [name for name in names if name.startswith("fastload.")] == []
    restored = pickle.loads(data)
    for r in range(3):
        after = restored.batches(4, rank=r, world_size=3, **options)
        after.load_state_dict(before[0].state_dict())
        seen += [record for batch in after for record in as_records(batch)]
    assert bag(seen) == bag(model.records)
    assert restored._source.signature() == model.ds._source.signature()


def check_single_fields(model):
    """dask reads these."""
    for name in model.fields:
        assert model.ds._field(name)[:].tolist() == [record[name] for record in model.records]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", KINDS)
def test_nested_views_hold_what_lists_do(kind, seed, tmp_path):
    rng = np.random.default_rng(seed)
    for _ in range(5):
        model = nest(kind, rng, tmp_path)
        # Epochs come first, while compressed files have no unpacked copy.
        check_epochs(model, rng)
        check_reads(model, rng)
        check_out(model, rng)
        check_single_fields(model)
        if len(model.records) > 4:
            check_resume(model, rng)
