"""Token lists in a `save_to_disk` folder: padded, batched by length, and packed whole."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import fastload as fl
import machine
from contest import Contest, stopwatch
from inputs import Inputs
from report import Report

LONGEST, BATCH, FIELD = 2048, 32, "input_ids"


def token_counts(count: int) -> Any:
    lengths = np.random.default_rng(0).lognormal(np.log(330), 0.9, count)
    return lengths.clip(1, LONGEST).astype(np.int32)


def token_lists(inputs: Inputs) -> Path:
    """About 100 million tokens, as `datasets` writes them."""
    count = inputs.size(200_000)
    folder = inputs.folder / f"token-lists-{count}"
    if not folder.exists():
        datasets, pa = pytest.importorskip("datasets"), pytest.importorskip("pyarrow")
        offsets = np.append(0, token_counts(count).cumsum()).astype(np.int32)
        tokens = np.random.default_rng(1).integers(1, 50_000, offsets[-1], np.int32)
        table = pa.table({FIELD: pa.ListArray.from_arrays(offsets, tokens)})
        partial = folder.with_suffix(".partial")
        datasets.Dataset(table, fingerprint="tokens").save_to_disk(partial)
        partial.rename(folder)
    return folder


def padded_by_numpy(dtype: str, records: list[Any]) -> Any:
    rows = [record[FIELD] for record in records]
    batch = np.zeros((len(rows), max(map(len, rows))), dtype)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return batch


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_padded_batches(contest: Contest, inputs: Inputs, dtype: str) -> None:
    """The tokens are stored as int32, and torch's labels are int64. The peer is told our order."""
    datasets, torch = pytest.importorskip("datasets"), pytest.importorskip("torch")
    folder, count = token_lists(inputs), inputs.size(1000)
    ds = fl.open(folder, fields=FIELD, convert=fl.Pad(convert=dtype))
    order = fl.open(np.arange(len(ds))).batches(BATCH, shuffle=True)
    steps = [rows.tolist() for rows in islice(order, count)]
    theirs = datasets.load_from_disk(folder).with_format("numpy")
    loaders = {
        f"datasets in a DataLoader, {workers} workers": torch.utils.data.DataLoader(
            theirs,
            batch_sampler=steps,
            collate_fn=partial(padded_by_numpy, dtype),
            num_workers=workers,
            persistent_workers=workers > 0,
        )
        for workers in (0, 2)
    }
    contest.compare(
        f"Token lists from save_to_disk, shuffled and padded, {count:,} x {BATCH} as {dtype}",
        lambda: islice(ds.batches(BATCH, shuffle=True), count),
        {name: loader.__iter__ for name, loader in loaders.items()},
        target=20,
        view=lambda batches: [batch.ravel() for batch in batches],
    )


def test_rows_of_whole_documents(contest: Contest, inputs: Inputs, report: Report) -> None:
    """Whole documents also come with "segments", so there is half as much again to write."""
    ds = fl.open(token_lists(inputs))
    whole, cut = ds.pack(LONGEST, whole=True), ds.pack(LONGEST)

    def tokens(batches: Iterator[Any]) -> Any:
        """How often each token comes. Rows that are cut lack the last few, and have no filler."""
        counts = sum(np.bincount(batch[FIELD].ravel(), minlength=50_000) for batch in batches)
        return np.asarray(counts)[1:]

    contest.compare(
        f"Token lists, packed whole into {LONGEST:,}, an epoch in batches of {BATCH}",
        lambda: iter(whole.batches(BATCH, shuffle=True)),
        {"fastload's pack, which cuts documents": lambda: iter(cut.batches(BATCH, shuffle=True))},
        target=0.7,
        view=tokens,
        tolerance=4,
    )
    filler = 1 - ds.lengths().sum() / (len(whole) * LONGEST)
    report.note("Filler in rows of whole documents", 100 * filler, "%", 1)


@pytest.mark.parametrize(("size", "budget"), [(BATCH, None), (256, 16_384)])
def test_padding_by_length(report: Report, inputs: Inputs, size: int, budget: int | None) -> None:
    ds = fl.open(token_lists(inputs), convert=fl.Pad())
    batches = ds.batches(size, shuffle=True, by_length=FIELD, max_tokens=budget)
    padding = 1 - ds.lengths().sum() / sum(batch[FIELD].size for batch in batches)
    what = f"up to {budget:,} tokens" if budget else f"{size} records"
    report.note(f"Padding in batches by length of {what}", 100 * padding, "%", 5)


def ready(count: int, call: str) -> tuple[float, float]:
    """The seconds until the first batch, and the bytes for each document at the peak."""
    offsets = np.zeros(count + 1, np.int64)
    offsets[1:] = token_counts(count)
    np.cumsum(offsets, out=offsets)
    # Items without bytes let the documents have real lengths, and yet take no memory.
    ds = fl.open(fl.Ragged(np.empty((offsets[-1], 0), np.uint8), offsets))

    def first_batch() -> Any:
        if call == "pack":
            return next(iter(ds.pack(LONGEST, whole=True).batches(BATCH, shuffle=True)))
        return next(iter(ds.batches(256, shuffle=True, by_length=True, max_tokens=16_384)))

    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    baseline = machine.resident_mib()
    seconds = stopwatch(first_batch).seconds
    return seconds, (machine.peak_resident_mib() - baseline) * machine.MIB / count


@pytest.mark.skipif(not machine.LINUX, reason="it reads the peak memory from /proc")
@pytest.mark.parametrize("call", ["pack", "by_length"])
def test_ten_million_documents(report: Report, inputs: Inputs, call: str) -> None:
    seconds, size = machine.in_new_process(ready, inputs.size(10_000_000), call)
    what = "packed whole" if call == "pack" else "by length, with max_tokens"
    report.note(f"First batch of ten million documents {what}", seconds, "s", 10)
    report.note(f"Peak memory for each of ten million documents {what}", size, "bytes", 32)
