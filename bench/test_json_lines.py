"""Web documents as JSON Lines, plain and in zstd shards, beside pyarrow's and polars' readers."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json
from numpy.random import Generator

import fastload as fl
from contest import Contest
from inputs import Inputs

SHARDS, DOCUMENTS_IN_A_SHARD, BATCH = 16, 20_000, 1024


def documents(rng: Generator, count: int) -> Iterator[bytes]:
    """About 3 KB each. Words follow Zipf's law, and some need escapes or aren't ASCII."""
    letters = np.array([*"eeettaaooiinnsshhrrdlcumwfgypbvk"])
    words = ["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(20_000)]
    words[8], words[60], words[70], words[200] = ".\n", '"so"', "it\u2019s", "café"
    vocabulary, weights = np.array(words, object), 1 / np.arange(2, len(words) + 2)
    for start in range(0, count, 1000):
        lengths = rng.lognormal(5.8, 0.9, min(1000, count - start)).astype(int) + 1
        drawn = rng.choice(vocabulary, lengths.sum(), p=weights / weights.sum())
        for number, text in enumerate(np.split(drawn, lengths.cumsum()[:-1]), start):
            record = {
                "id": number,
                "text": " ".join(text.tolist()),
                "url": f"https://example.org/{rng.integers(1 << 60):x}",
                "score": rng.random(),
            }
            yield json.dumps(record, ensure_ascii=False).encode() + b"\n"


def as_columns(result: Any) -> Any:
    """A peer's table, or the batches of one, in the form that fastload gives."""
    if isinstance(result, Iterator):
        return map(as_columns, result)
    if isinstance(result, dict):
        return result
    table = result.to_arrow() if isinstance(result, pl.DataFrame) else result
    return {name: _column(table[name]) for name in table.column_names}


def _column(column: Any) -> Any:
    if pa.types.is_primitive(column.type):
        return column.to_numpy()
    _, offsets, data = column.cast(pa.large_string()).combine_chunks().buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1)
    return fl.Strings(np.frombuffer(data, np.uint8, offsets[-1]), offsets)


def test_json_lines(contest: Contest, inputs: Inputs) -> None:
    path = inputs._file("documents.jsonl", lambda rng: documents(rng, inputs.size(100_000)))
    contest.compare(
        f"JSON Lines of 3 KB documents, {path.stat().st_size / 1e6:,.0f} MB, to columns",
        lambda: fl.load(path),
        {
            "pyarrow.json": lambda: pyarrow.json.read_json(path),
            "polars": lambda: pl.read_ndjson(path),
        },
        target=1.3,
        view=as_columns,
    )


def test_epoch_of_zstd_shards(contest: Contest, inputs: Inputs) -> None:
    """The dataset is opened each time, and finds its index in the cache as a second epoch does."""

    def compressed(rng: Generator) -> list[bytes]:
        return [pa.compress(b"".join(documents(rng, inputs.size(DOCUMENTS_IN_A_SHARD))), "zstd")]

    first = inputs._file("documents/00.jsonl.zst", compressed)
    copies = (f"documents/{k:02}.jsonl.zst" for k in range(SHARDS))
    paths = [inputs._file(name, lambda _: [first.read_bytes()]) for name in copies]

    def ours() -> Iterator[Any]:
        with fl.open(paths) as ds:
            yield from ds.batches(BATCH)

    def read(path: Path) -> Any:
        return pyarrow.json.read_json(path, pyarrow.json.ReadOptions(use_threads=False))

    def by_shard() -> Iterator[Any]:
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(read, paths)

    contest.compare(
        f"An epoch of {SHARDS} .jsonl.zst shards of 3 KB documents, in order",
        ours,
        {"pyarrow.json on two threads, a shard each": by_shard},
        target=1.2,
        view=as_columns,
    )
