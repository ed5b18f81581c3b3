"""Each kind of table, under random views and read in random ways, gives what plain lists give."""

import gzip
import json
import pickle
import random

import numpy as np
import pytest
from faulty_server import FaultyServer

import fastload as fl

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

SCHEMA = pa.schema(
    {"id": pa.int64(), "ids": pa.list_(pa.int64()), "text": pa.string(), "long": pa.string()}
)
FIELDS = SCHEMA.names


def record(number, rng):
    return {
        "id": number,
        "ids": [number * 10 + k for k in range(rng.randrange(8) if number else 3)],
        "text": f"é{number}" * rng.randrange(3),
        "long": rng.randbytes(700).hex(),  # Enough for Parquet to be read in place.
    }


def table(records):
    return pa.Table.from_pylist(records, SCHEMA)


def parquet(records, rng):
    sink = pa.BufferOutputStream()
    pq.write_table(
        table(records),
        sink,
        row_group_size=rng.choice([1, 7, 100]),
        compression=rng.choice(["snappy", "zstd", "none"]),
        use_dictionary=rng.choice([False, True]),
        data_page_version=rng.choice(["1.0", "2.0"]),
    )
    return sink.getvalue().to_pybytes()


def arrow(records, rng):
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=rng.choice([None, None, "lz4"]))
    with rng.choice([pa.ipc.new_file, pa.ipc.new_stream])(sink, SCHEMA, options=options) as writer:
        writer.write_table(table(records), rng.choice([1, 7, 100]))
    return sink.getvalue().to_pybytes()


def jsonl(records, rng):
    if rng.random() < 0.2:
        return json.dumps(records).encode()
    return "".join(json.dumps(each) + "\n" for each in records).encode()


class Records:
    """A user's own source."""

    def __init__(self, records):
        self.records = records

    def __len__(self):
        return len(self.records)

    def __getitem__(self, row):
        return self.records[row]


def source_of(records, rng, server):
    """The records as shards, some of them empty, on disk or behind a URL; or in memory."""
    write = rng.choice([parquet, parquet, arrow, arrow, jsonl, jsonl, table, Records])
    if write in (table, Records):
        return write(records)
    cuts = sorted(rng.choices([0, len(records), *range(0, len(records), 9)], k=rng.randrange(3)))
    packed, remote = rng.random() < 0.25, rng.random() < 0.3
    sources = []
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(records)], strict=True)):
        name = f"part-{number}.{write.__name__}" + (".gz" if packed else "")
        content = write(records[start:stop], rng)
        (server.folder / name).write_bytes(gzip.compress(content, 1) if packed else content)
        sources.append(f"{server.url}/{name}" if remote else server.folder / name)
    return sources


def rows_of(batch):
    columns = [column.tolist() for column in batch.values()]
    return [dict(zip(batch, values, strict=True)) for values in zip(*columns, strict=True)]


def ordered(records):
    return sorted(records, key=lambda each: each["id"])


# A view takes a dataset and its records, and gives those of the view.


def sliced(ds, records, rng):
    rows = slice(rng.randrange(4), None, rng.choice([1, 1, 2]))
    return ds.select(rows), records[rows]


def picked(ds, records, rng):
    rows = rng.choices(range(len(records)), k=len(records))
    return ds.select(np.array(rows, int)), [records[row] for row in rows]


def shuffled(ds, records, rng):
    rows = fl.open(np.arange(len(records))).shuffled(seed=3)[:]
    return ds.shuffled(seed=3), [records[row] for row in rows]


def doubled(ds, records, rng):
    return fl.concat([ds, ds]), records * 2


def mixed(ds, records, rng):
    if not records:
        return ds, records
    numbers, weights = fl.open(np.arange(len(records))), {0: [3, 1], 10: [1, 3]}
    rows = fl.mix([numbers, numbers], weights, length=40)[:]
    return fl.mix([ds, ds], weights, length=40), [records[row] for row in rows]


def renamed(ds, records, rng):
    swap = {"text": "long", "long": "text"}
    return ds.rename(swap), [{swap.get(k, k): v for k, v in each.items()} for each in records]


def reordered(ds, records, rng):
    return ds.select_fields(rng.sample(FIELDS, len(FIELDS))), records


def converted(ds, records, rng):
    return ds.convert({"id": "int32", "ids": "int32"}), records


def side_by_side(ds, records, rng):
    return fl.open({name: ds.select_fields(name) for name in FIELDS}), records


def shout(record):
    return record | {"text": record["text"] + "!"}


def mapped(ds, records, rng):
    if not records:
        return ds, records
    if rng.random() < 0.5:
        return ds.map(dict, batched=True), records
    return ds.map(shout, ragged=["ids"]), [shout(each) for each in records]


def pickled(ds, records, rng):
    return pickle.loads(pickle.dumps(ds)), records


VIEWS = [sliced, picked, shuffled, doubled, mixed, renamed, reordered, converted, side_by_side]
VIEWS += [mapped, pickled]


# A reading checks one way of getting the records out. Epochs after the first aren't compared, since
# those of a mix hold other records.


def by_index(ds, records, rng):
    assert rows_of(ds[:]) == records
    rows = rng.choices(range(len(records)), k=len(records) // 2)
    assert rows_of(ds.take(np.array(rows, int))) == [records[row] for row in rows]
    assert rows_of(ds[:0]) == []
    assert ds.lengths("ids").tolist() == [len(each["ids"]) for each in records]


def padded(ds, records, rng):
    pad = fl.Pad(-1, size=8, mask="real")
    view = ds.select_fields(["id", "ids"]).convert({"ids": pad})
    out = {name: np.ones((len(ds), *shape), dtype) for name, (dtype, shape) in view.schema.items()}
    view.take(np.arange(len(ds)), out=out)
    assert out["ids"].tolist() == [(each["ids"] + [-1] * 8)[:8] for each in records]
    assert (out["real"] == (out["ids"] >= 0)).all()


def by_ranks(ds, records, rng):
    options = {"shuffle": rng.choice([False, True, "blocks"]), "world_size": rng.choice([1, 3])}
    found = []
    for rank in range(options["world_size"]):
        for batch in ds.batches(4, rank=rank, pad_last=True, **options):
            found += [each for each in rows_of(batch) if each.pop("valid")]
    assert ordered(found) == ordered(records)
    assert options != {"shuffle": False, "world_size": 1} or found == records


def resumed(ds, records, rng):
    options = {"shuffle": rng.choice([False, True, "blocks"]), "prefetch": rng.choice([0, 2, 16])}
    if rng.random() < 0.5 and options["shuffle"] != "blocks":
        options |= {"by_length": "ids", "max_tokens": rng.choice([None, 14])}
    batches = ds.batches(5, **options)
    found, loop = [], iter(batches)
    for _ in range(len(batches) // 2):
        found += rows_of(next(loop))
    rest = pickle.loads(pickle.dumps(ds)).batches(5, **options)
    rest.load_state_dict(json.loads(json.dumps(batches.state_dict())))
    later = [each for batch in rest for each in rows_of(batch)]
    assert later == [each for batch in loop for each in rows_of(batch)]
    assert ordered(found + later) == ordered(records)


def packed(ds, records, rng):
    documents = [each["ids"] for each in records if each["ids"]]
    tokens = [token for document in documents for token in document]
    ids = ds.select_fields(["ids"])
    assert ids.pack(6)[:]["ids"].ravel().tolist() == tokens[: len(tokens) // 6 * 6]
    found = []
    for batch in ids.pack(9, whole=True).batches(3, shuffle=rng.choice([False, True, "blocks"])):
        for row, segments in zip(batch["ids"], batch["segments"], strict=True):
            found += [row[segments == k].tolist() for k in range(1, segments.max() + 1)]
    assert sorted(found) == sorted(documents)


READINGS = [by_index, padded, by_ranks, resumed, packed]


@pytest.mark.parametrize("seed", range(30))
def test_views_of_tables_give_what_lists_give(seed, tmp_path):
    pytest.importorskip("urllib3")
    rng = random.Random(seed)
    records = [record(number, rng) for number in range(rng.choice([1, 2, 30, 45]))]
    options = {"threads": rng.choice([1, 2, 16]), "on_error": rng.choice(["raise", "skip"])}
    with FaultyServer(tmp_path) as server:
        ds = fl.open(source_of(records, rng, server), **options)
        for view in rng.choices(VIEWS, k=rng.randrange(4)):
            ds, records = view(ds, records, rng)
        for reading in rng.sample(READINGS, 3):
            reading(ds, records, rng)
