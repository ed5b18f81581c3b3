"""Scanning a file of variable-length records for where each starts. The result is cached."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastload._core.damage import Losses
from fastload._core.machine import memory_limit
from fastload._core.options import Budget, Settings
from fastload._core.source import ByteSource
from fastload._kernels.builder import Store
from fastload._kernels.executor import Turn, for_each
from fastload._tables import cutting
from fastload._tables.shards import Decoder, Frames, Problems, Variable
from fastload._values.arrays import Int64s, raw_bytes
from fastload._values.errors import FormatError


class Surveyor(Protocol):
    """Learns a schema from the payloads, during the same scan."""

    def look(self, payloads: Frames, /) -> Any:
        """Summarise some payloads as a JSON value."""

    def merge(self, earlier: Any, later: Any, source: ByteSource, /) -> Any: ...


@dataclass
class Scan:
    count: int
    # Record i lies in offsets[i]:offsets[i + 1], and is followed there by any skipped bytes.
    offsets: Int64s
    losses: Losses
    summary: Any


def scan_of(
    shard: Variable,
    settings: Settings,
    most: int,
    threads: int,
    checker: Decoder | None = None,
    surveyor: Surveyor | None = None,
) -> Scan:
    """Under "skip", the index leaves out records that are damaged or that `checker` refuses."""
    built: list[Scan] = []

    def build() -> Iterator[Any]:
        built.append(_scan(shard, settings, most, threads, checker, surveyor))
        yield from _serialised(built[0])

    keys = (shard.framing.key, shard.offset, settings.skip, checker and checker.key, bool(surveyor))
    kind = f"index {keys} {shard.count}"
    entry = settings.cache.read(shard.source, kind, build) if settings.cache else None
    if built:
        return built[0]
    if entry:
        return _parsed(entry, shard.source.path, settings.skip)
    return _scan(shard, settings, most, threads, checker, surveyor)


def _scan(
    shard: Variable,
    settings: Settings,
    most: int,
    threads: int,
    checker: Decoder | None,
    surveyor: Surveyor | None,
) -> Scan:
    scan = Scan(0, np.zeros(1, np.int64), Losses(settings.skip), None)
    starts = Store(scan.offsets.dtype, (), Budget(memory_limit(), shard.source.path))
    end = shard.offset

    def visit(item: tuple[Frames, float], turn: Turn) -> None:
        nonlocal end
        chunk, problems, summary = item[0], Problems(), None
        if settings.skip or surveyor:
            payloads, problems = shard.framing.open(chunk)
            summary = surveyor and surveyor.look(payloads)
            problems += checker.decode(payloads)[1] if checker else []
        # Without "skip" a damaged payload keeps its row, and fails when that row is read.
        problems = problems if settings.skip else []
        good, base = cutting.without(chunk, problems), chunk.place(0).offset
        with turn:
            cutting.report(chunk, problems, scan.losses)
            scan.count += len(good.ids)
            if surveyor:
                scan.summary = surveyor.merge(scan.summary, summary, shard.source)
            if len(good.ids) and not settings.verifying:
                np.add(good.starts, base, out=starts.reserve(len(good.ids), item[1]))
                end = base + int(good.ends[-1])
        if settings.verifying and settings.progress:
            settings.progress(item[1])

    # Verifying reads every byte, since the disk may be what is at fault.
    chunks = cutting.cut(shard, scan.losses, most, settings.limit, skims=not settings.verifying)
    for_each(chunks, visit, threads)
    starts.reserve(1, 1)[0] = end
    scan.offsets = starts.finish()
    return scan


def _serialised(scan: Scan) -> list[Any]:
    import json

    losses = scan.losses
    first = [[error._problem, error.record, error.offset] for error in losses.problems[:1]]
    head = json.dumps([losses.records, losses.size, losses.places, first, scan.summary]).encode()
    return [len(head).to_bytes(8, "little"), head, raw_bytes(scan.offsets)]


def _parsed(entry: bytes, path: str | None, skip: bool) -> Scan:
    import json

    end = 8 + int.from_bytes(entry[:8], "little")
    records, lost, places, first, summary = json.loads(entry[8:end])
    problems = [FormatError(problem, path, *place) for problem, *place in first]
    offsets = np.frombuffer(entry, np.int64, offset=end).copy()
    return Scan(len(offsets) - 1, offsets, Losses(skip, records, lost, places, problems), summary)
