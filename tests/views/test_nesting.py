"""Seeded chains of every kind of source and view, against the same steps on lists of dicts."""

import json
import pickle
import random
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

import fastload as fl

COUNT = 14
RECORDS = [{"n": k, "ids": [k + 1] * (1 + k % 4)} for k in range(COUNT)]


def ids_of(data):
    return list(data)


def shifted(field, record):
    return {name: value + 1 if name == field else value for name, value in record.items()}


def shifted_rows(field, batch):
    column = batch[field]
    return batch | {field: fl.Ragged(column.values + 1, column.offsets)}


def jittered(record, rng):
    return {name: value + rng.integers(100, dtype="u1") for name, value in record.items()}


def start(rng, folder):
    ids = fl.Ragged(
        np.concatenate([r["ids"] for r in RECORDS]),
        np.cumsum([0] + [len(r["ids"]) for r in RECORDS]),
    )
    columns = {"n": np.arange(COUNT), "ids": ids}
    kind = rng.choice(["memory", "tfrecord", "object", "files"])
    if kind == "tfrecord":
        fl.save(folder / "a.tfrecord", columns)
        return fl.open(folder / "a.tfrecord", fields=["n", "ids"], threads=2)
    if kind == "files":
        for record in RECORDS:
            (folder / f"{record['n']}.bin").write_bytes(bytes(record["ids"]))
        return fl.open(columns | {"ids": fl.open(folder, format="files").map(ids_of)}, threads=2)
    return fl.open(RECORDS if kind == "object" else columns, threads=2)


def step(rng, ds, records):
    """One more view, and the records that it should have."""
    names = list(ds.schema)
    field = rng.choice(names)
    ragged = [name for name in names if None in ds.schema[name][1]]
    kind = rng.choice(
        ["select", "shuffled", "concat", "mix", "fields", "rename", "convert", "map", "dict", "cut"]
    )
    numbers = fl.open(np.arange(len(records)))
    if kind == "select":
        rows = [rng.randrange(len(records)) for _ in range(COUNT)]
        return ds.select(rows), [records[k] for k in rows]
    if kind == "shuffled":
        return ds.shuffled(3), [records[k] for k in numbers.shuffled(3)[:]]
    if kind == "concat":
        return fl.concat([ds.select(slice(1, None)), ds]), records[1:] + records
    if kind == "mix":
        mixed = [fl.mix([each, each.shuffled()], [1, 2], length=COUNT) for each in (ds, numbers)]
        return mixed[0], [records[k] for k in mixed[1][:]]
    if kind == "fields":
        kept = rng.sample(names, rng.randint(1, len(names)))
        return ds.select_fields(kept), [{name: r[name] for name in kept} for r in records]
    if kind == "rename":
        new = {name: f"{name}_" if name == field else name for name in names}
        if len(set(new.values())) < len(names):
            return ds, records
        return ds.rename(new), [{new[name]: r[name] for name in names} for r in records]
    if kind == "convert":
        return ds.convert({field: rng.choice(["i2", "i8", "f4"])}), records
    if kind == "dict":
        return fl.open({name: ds.select_fields(name) for name in names}), records
    if kind == "map":
        if field in ragged and rng.random() < 0.5:
            view = ds.map(partial(shifted_rows, field), batched=True)
        else:
            view = ds.map(partial(shifted, field), ragged=ragged)
        return view, [r | {field: np.add(r[field], 1).tolist()} for r in records]
    return cut(ds, records, ragged)


def cut(ds, records, ragged):
    if len(records) < 4:
        return ds, records
    if not ragged:
        pairs = pairwise(records)
        joined = ds.select(list(range(len(ds))))  # Otherwise no window would span two files.
        return joined.windows(2, 1), [{k: [a[k], b[k]] for k in a} for a, b in pairs]
    name = ragged[0]
    flat = [value for record in records for value in record[name]]
    rows = [{name: flat[at : at + 3]} for at in range(0, len(flat) - 2, 3)]
    return ds.select_fields([name]).pack(3).select_fields([name]), rows


def as_records(batch):
    columns = [column.tolist() for column in batch.values()]
    return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]


@pytest.mark.parametrize("seed", range(60))
def test_views_nest_pickle_and_resume(seed, tmp_path):
    rng = random.Random(seed)
    ds, records = start(rng, tmp_path), RECORDS
    for _ in range(5):
        ds, records = step(rng, ds, records)
    assert as_records(ds[:]) == records
    assert [r for batch in ds.batches(4) for r in as_records(batch)] == records
    for name, (_, shape) in ds.schema.items():
        if shape:
            assert ds.lengths(name).tolist() == [len(record[name]) for record in records]

    ragged = [name for name, (_, shape) in ds.schema.items() if None in shape]
    ds = ds.map(jittered, ragged=ragged)
    batches = ds.batches(2, shuffle=rng.choice([True, "blocks"]), seed=seed)
    batches.set_epoch(1)
    loop = iter(batches)
    assert list(next(loop)) == list(ds.schema)
    state = json.loads(json.dumps(batches.state_dict()))
    rest = [record for batch in loop for record in as_records(batch)]
    shuffle = "blocks" if state["shuffle"] == "blocks" else True
    resumed = pickle.loads(pickle.dumps(ds)).batches(3, shuffle=shuffle, prefetch=0)
    resumed.load_state_dict(state)
    assert [record for batch in resumed for record in as_records(batch)] == rest
    assert len(rest) == max(0, len(records) - 2)


@pytest.mark.parametrize("seed", range(25))
def test_nested_views_are_padded_by_length_and_packed_whole(seed, tmp_path):
    rng = random.Random(f"padded {seed}")
    ds, records = start(rng, tmp_path), RECORDS
    for _ in range(4):
        view, theirs = step(rng, ds, records)
        if any(None in shape for _, shape in view.schema.values()):
            ds, records = view, theirs
    name = next(name for name, (_, shape) in ds.schema.items() if None in shape)
    expected = [record[name] for record in records]

    padded = ds.convert({name: fl.Pad(-1, mask="real")}).convert({name: "f8"}).numbered()
    assert padded.lengths(name).tolist() == list(map(len, expected))
    options = {"shuffle": True, "by_length": name, "max_tokens": 8}
    batches = padded.batches(4, **options)
    loop = iter(batches)
    given = as_records(next(loop))
    resumed = pickle.loads(pickle.dumps(padded)).batches(4, **options)
    resumed.load_state_dict(batches.state_dict())
    rest = [record for batch in resumed for record in as_records(batch)]
    assert rest == [record for batch in loop for record in as_records(batch)]
    assert sorted(record["row"] for record in given + rest) == list(range(len(records)))
    for record in given + rest:
        values = expected[record["row"]]
        assert record[name] == values + [-1] * record["real"].count(False)

    rows = ds.select_fields([name]).pack(6, whole=True, fill=-1).convert({name: "f8"})[:]
    documents = [
        row[segments == k].tolist()
        for row, segments in zip(rows[name], rows["segments"], strict=True)
        for k in range(1, segments.max() + 1)
    ]
    assert sorted(documents) == sorted(expected)


def test_a_packed_mix_keeps_its_chosen_fields_in_later_epochs():
    ds = fl.open(RECORDS, fields="ids")
    rows = fl.mix([ds, ds], [1, 1], length=8).pack(4)
    for fields in ["tokens"], ["positions"]:
        whole, part = (each.batches(99) for each in (rows, rows.select_fields(fields)))
        whole.set_epoch(2)
        part.set_epoch(2)
        expected = next(iter(whole))
        assert as_records(next(iter(part))) == as_records({k: expected[k] for k in fields})
