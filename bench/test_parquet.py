"""Parquet as the Hugging Face Hub ships it, a Criteo-like table, and memory over a long epoch.

`FASTLOAD_BENCH_PARQUET_GB` sets the size of the last, which is 1 by default.
"""

import io
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator

import fastload as fl
import parquet_epochs
from contest import Contender, Contest
from fastload._core.machine import available_cpus
from image_epochs import SIZE, summary
from inputs import Inputs
from machine import LINUX, in_new_process
from report import Report
from test_images import NORMALISE, PHOTOGRAPHS, jpeg, pairs

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

# The options with which `datasets` wrote images up to 4.0, and with which it does from 4.6.
LAYOUTS: dict[str, dict[str, Any]] = {
    "old": {"row_group_size": 100, "data_page_version": "1.0"},
    "new": {
        "row_group_size": 1000,
        "compression": "none",
        "use_dictionary": False,
        "write_page_index": True,
        "write_batch_size": 8,
    },
}
BATCH = 4096


def encoded(table: Any, **options: Any) -> Iterable[Any]:
    pq.write_table(table, file := io.BytesIO(), **options)
    yield file.getbuffer()


def hub_shards(inputs: Inputs, layout: str, count: int) -> list[Path]:
    def shard(rng: Generator) -> Iterable[Any]:
        pool = [jpeg(rng, k % len(PHOTOGRAPHS), 1) for k in range(32)]
        # A dictionary would store equal images once, so each gets a tail of its own.
        images = [
            {"bytes": pool[k % 32] + rng.bytes(8), "path": "a.jpg"} for k in range(count // 2)
        ]
        labels = np.arange(count // 2) % len(PHOTOGRAPHS)
        return encoded(pa.table({"image": images, "label": labels}), **LAYOUTS[layout])

    return [inputs._file(f"hub-{layout}-{count}/train-{k}-of-2.parquet", shard) for k in range(2)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hub_jpegs(
    contest: Contest, report: Report, inputs: Inputs, cache: Path, tmp_path: Path, layout: str
) -> None:
    pytest.importorskip("torch")
    pytest.importorskip("datasets")
    count = 128 * min(8, inputs.size(8))
    paths = hub_shards(inputs, layout, count)
    augment = fl.Image(SIZE, crop="random-resized", flip=True, convert=NORMALISE)
    loader = parquet_epochs.datasets_loader(paths, tmp_path / "converted", 64, available_cpus())
    with fl.open(paths, convert={"image": augment}) as dataset:
        contest.compare(
            f"{count} JPEGs in the Hub's {layout} Parquet layout, shuffled, to 224 float32",
            partial(pairs, dataset.batches(64, shuffle=True)),
            {"datasets, converted, in a DataLoader": partial(iter, loader)},
            target=3,
            view=summary,
            # Each contender draws its own boxes, and a photograph's mean colour varies with them.
            tolerance=3 / np.sqrt(count),
        )
    cached = sum(each.stat().st_size for each in cache.rglob("*") if each.is_file())
    share = 100 * cached / sum(path.stat().st_size for path in paths)
    report.note(f"Cache for JPEGs in the Hub's {layout} Parquet layout", share, "% of the data", 2)


def criteo(inputs: Inputs) -> list[Path]:
    """A label, 13 counts and 26 hashed categories, of which some have few values and some many."""
    count = inputs.size(1 << 20)

    def shard(rng: Generator) -> Iterable[Any]:
        columns: dict[str, Any] = {"label": (rng.random(count) < 0.25).astype(np.int32)}
        for k in range(13):
            columns[f"I{k + 1}"] = np.floor(rng.lognormal(2, 2, count)).astype(np.float32)
        for k, values in enumerate(np.geomspace(4, 1e7, 26)):
            ranks = (values ** rng.random(count)).astype(np.int64)
            columns[f"C{k + 1}"] = (ranks * 2_654_435_761 % 2**31).astype(np.int32)
        return encoded(pa.table(columns), row_group_size=count // 8)

    return [inputs._file(f"criteo/day-{k}.parquet", shard) for k in range(4)]


def permuted_groups(paths: list[Path]) -> Iterator[dict[str, Any]]:
    """pyarrow decodes and permutes each row group, on as many threads as there are processors."""
    files = {path: pq.read_metadata(path) for path in paths}
    groups = [(path, k) for path in paths for k in range(files[path].num_row_groups)]

    def permuted(number: int) -> dict[str, Any]:
        path, k = groups[number]
        file = pq.ParquetFile(path, metadata=files[path], memory_map=True, pre_buffer=False)
        table = file.read_row_group(k, use_threads=False)
        order = np.random.default_rng(number).permutation(len(table))
        return {name: table[name].to_numpy().take(order) for name in table.column_names}

    with ThreadPoolExecutor(available_cpus()) as pool:
        for columns in pool.map(permuted, np.random.default_rng(0).permutation(len(groups))):
            for at in range(0, len(columns["label"]), BATCH):
                yield {name: column[at : at + BATCH] for name, column in columns.items()}


def digest(epoch: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """Sums that ignore the order of the rows, and tie every column to its row's label."""
    sums: dict[str, Any] = {}
    for batch in epoch:
        for name, column in batch.items():
            sums[name] = sums.get(name, 0) + column.astype(np.int64) @ (1 + batch["label"])
    return sums


@pytest.mark.parametrize(("shuffle", "target"), [("blocks", 1.2), (True, 1)])
def test_criteo(contest: Contest, inputs: Inputs, shuffle: Any, target: float) -> None:
    paths = criteo(inputs)
    how = "in blocks" if shuffle == "blocks" else "shuffled, after the first epoch"
    with fl.open(paths) as dataset:
        ours: Contender = partial(iter, dataset.batches(BATCH, shuffle=shuffle))
        contest.compare(
            f"{len(dataset):,} Criteo-like rows of Parquet, 40 columns, {how}",
            ours,
            {"pyarrow, permuting each row group": partial(permuted_groups, paths)},
            target=target,
            view=digest,
        )


def long_corpus(inputs: Inputs, folder: Path, gigabytes: float) -> list[Path]:
    """Copies of a shard of 250 MB, in Snappy row groups of 1,000 documents, as FineWeb has."""

    def shard(rng: Generator) -> Iterable[Any]:
        count = inputs.size(60_000)
        offsets = np.append(0, rng.integers(1000, 7400, count).cumsum())
        text = fl.Text(rng.integers(32, 127, offsets[-1], np.uint8), offsets).to_arrow()
        return encoded(pa.table({"text": text, "score": rng.random(count)}), row_group_size=1000)

    first = inputs._file("documents.parquet", shard)
    paths = [folder / f"part-{k:03}.parquet" for k in range(max(2, round(4 * gigabytes)))]
    for path in paths:
        try:
            os.link(first, path)
        except OSError:
            shutil.copy(first, path)
    return paths


@pytest.mark.skipif(not LINUX, reason="needs /proc")
@pytest.mark.parametrize("shuffle", [False, "blocks", True])
def test_private_memory_is_flat(
    report: Report, inputs: Inputs, tmp_path: Path, shuffle: Any
) -> None:
    paths = long_corpus(inputs, tmp_path, float(os.environ.get("FASTLOAD_BENCH_PARQUET_GB", "1")))
    samples = in_new_process(parquet_epochs.private_mib, paths, shuffle)
    first, second = (max(half) for half in np.array_split(samples, 2))
    size = sum(path.stat().st_size for path in paths) / 1e9
    report.note(
        f"Growth of private memory over an epoch of {size:.1f} GB of Parquet, shuffle={shuffle!r}",
        second - first,
        "MiB",
        32,
        f"peaks of {first:,.0f} and {second:,.0f} MiB in its two halves",
    )
