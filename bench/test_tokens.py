"""Packed rows from a shuffled Megatron corpus, beside memmap slices as Megatron takes them."""

import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import fastload as fl
from contest import Contest, stopwatch
from inputs import Inputs
from report import Report

SIZE, STEP, BATCH = 2049, 2048, 128


def corpus(inputs: Inputs) -> tuple[Path, Any]:
    """About 100 million tokens, in documents whose lengths vary as those of web text do."""
    count = inputs.size(130_000)
    lengths = np.random.default_rng(0).lognormal(6.1, 1, count).astype("<i4") + 1
    head = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1)
    offsets = 2 * (lengths.cumsum(dtype="<i8") - lengths)
    inputs._file("web.bin", lambda rng: [rng.integers(50_000, size=lengths.sum(), dtype="<u2")])
    return inputs._file(
        "web.idx", lambda _: [head, lengths, offsets, np.arange(count + 1)]
    ), lengths


def test_packed_rows(contest: Contest, inputs: Inputs) -> None:
    """The peer's indexes are built ahead, as Megatron's are. Unlike us, it makes no positions."""
    path, lengths = corpus(inputs)
    tokens, starts = (
        np.asarray(np.memmap(path.with_suffix(".bin"), "<u2", "r")),
        lengths.cumsum() - lengths,
    )
    packed = fl.open(path, convert="int64").shuffled().pack(SIZE, step=STEP)
    # An order depends on the length alone, so these are the same documents and rows.
    documents = fl.open(np.arange(len(lengths))).shuffled()[:]
    count = inputs.size(200)
    steps = [*islice(fl.open(np.arange(len(packed))).batches(BATCH, shuffle=True), count)]
    edges, ends = np.arange(len(packed) + 1) * STEP, lengths[documents].cumsum()
    first = ends.searchsorted(edges, "right")
    samples = np.stack([first, edges - (ends - lengths[documents])[first]], axis=1)

    def row(number: int) -> Any:
        (begin, skip), (end, last) = samples[number : number + 2].tolist()
        parts = []
        for k in range(begin, end + 1):
            start = starts[documents[k]]
            stop = start + (last + 1 if k == end else lengths[documents[k]])
            parts.append(tokens[start + (skip if k == begin else 0) : stop])
        return np.concatenate(parts, dtype=np.int64)

    def sliced() -> Iterator[Any]:
        return (np.stack([row(number) for number in rows.tolist()]) for rows in steps)

    contest.compare(
        f"Packed rows from a shuffled Megatron corpus, {count} batches of {BATCH} x {SIZE:,}",
        lambda: (batch["tokens"] for batch in islice(packed.batches(BATCH, shuffle=True), count)),
        {"memmap slices, as Megatron joins them": sliced},
        target=5,
    )


def test_first_batch_of_a_huge_mix(report: Report, inputs: Inputs) -> None:
    path, _ = corpus(inputs)
    sources = fl.open(path).pack(SIZE).split([1 / 100] * 100) * 10

    def first_batch() -> Any:
        mixed = fl.mix(sources, range(1, 1001), length=10**12)
        return next(iter(mixed.batches(256, shuffle=True)))

    seconds = stopwatch(first_batch).seconds
    report.note(
        "First batch of a mix of 1,000 sources and 10^12 records", 1e3 * seconds, "ms", 1000
    )
