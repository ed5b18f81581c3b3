"""Scanning a file of variable-length records for where each starts. The result is cached."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from fastload._core.damage import DamagePolicy, Losses
from fastload._core.machine import memory_limit
from fastload._core.options import Budget, Settings
from fastload._core.source import ByteSource
from fastload._kernels.builder import Store
from fastload._kernels.executor import Turn, for_each
from fastload._storage.local import File
from fastload._storage.scanning import scanning
from fastload._tables import cutting
from fastload._tables.shards import Decoder, FramedShard, Frames, Problems
from fastload._values.arrays import Int64s, offsets_of, raw_bytes
from fastload._values.errors import FormatError

# The indexes of up to this many files are also kept as one entry, if that is small enough.
GROUP, SMALLEST_GROUP, LARGEST_GROUP_SIZE = 256, 16, 32 << 20
# File times can be this coarse, in nanoseconds, so a newer file could change and keep its times.
SETTLING_TIME = 2_000_000_000


class Surveyor(Protocol):
    """Learns a schema from the payloads, during the same scan."""

    # Distinguishes cached indexes.
    key: str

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


def scans_of(
    sources: Sequence[ByteSource],
    shard: Callable[[int], FramedShard],
    settings: Settings,
    most: int,
    threads: int,
    checker: Decoder | None = None,
    surveyor: Surveyor | None = None,
) -> list[Scan]:
    """Scan every shard: a thread for each, or all threads on the only one.

    `shard(k)` describes source k. It isn't called for a file whose group is in the cache.
    """
    first, cache = shard(0), settings.cache
    kind = f"group {_kind(first, settings, checker, surveyor)}"
    scans: dict[int, Scan] = {}
    uncached: list[tuple[range, _Group]] = []
    for start in range(0, len(sources), GROUP):
        numbers = range(start, min(start + GROUP, len(sources)))
        group = _Group(sources[start : numbers.stop])
        if cache and (entry := cache.read(group, kind, None)):
            scans.update(zip(numbers, _parsed_group(entry, settings.damage), strict=True))
        elif group.identity():
            uncached.append((numbers, group))

    outer, inner = (threads, 1) if len(sources) > 1 else (1, threads)
    waits = sources[0].in_flight > 1
    missing = [k for k in range(len(sources)) if k not in scans]
    with scanning([sources[k] for k in missing], quiet=not cache) as bar:

        def scan_shard(k: int, _: object) -> Scan:
            own = (
                settings
                if settings.progress
                else replace(settings, progress=bar.listener(sources[k]))
            )
            return scan_of(shard(k), own, most, inner, checker, surveyor)

        scans.update(zip(missing, for_each(missing, scan_shard, outer, waits), strict=True))

    for numbers, group in uncached:
        members = [scans[k] for k in numbers]
        small = sum(scan.offsets.nbytes for scan in members) <= LARGEST_GROUP_SIZE
        if cache and small and all(_is_plain(shard(k), scans[k], first) for k in numbers):
            cache.read(group, kind, partial(_serialised_group, members))
    return [scans[k] for k in range(len(sources))]


class _Group(ByteSource):
    """Local files that are known by their `stat`s alone, which is far quicker than opening each."""

    _identity: tuple[str, str] | None = None

    def __init__(self, sources: Sequence[ByteSource]) -> None:
        inodes = [each.inode for each in sources if isinstance(each, File)]
        if len(inodes) < max(len(sources), SMALLEST_GROUP):
            return
        fingerprints = np.array([inode.fingerprint for inode in inodes])
        if time.time_ns() - int(fingerprints[:, 2].max()) > SETTLING_TIME:
            locations = "\0".join([inode.location for inode in inodes])
            self._identity = locations, fingerprints.tobytes().hex()

    def identity(self) -> tuple[str, str] | None:
        return self._identity


def _is_plain(shard: FramedShard, scan: Scan, first: FramedShard) -> bool:
    """Whether a later `open` has nothing to learn from the file's start, and nothing to report."""
    return (
        isinstance(shard.source, File)
        and (shard.framing.key, shard.offset) == (first.framing.key, first.offset)
        and shard.count is None
        and scan.losses == Losses(scan.losses.policy)
    )


def _kind(
    shard: FramedShard, settings: Settings, checker: Decoder | None, surveyor: Surveyor | None
) -> str:
    """All that an index depends on, other than the file."""
    framing = (shard.framing.key, shard.offset, shard.count)
    survey = surveyor and surveyor.key
    return repr((framing, settings.damage.skips, checker and checker.key, survey))


def scan_of(
    shard: FramedShard,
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

    kind = f"index {_kind(shard, settings, checker, surveyor)}"
    entry = settings.cache.read(shard.source, kind, build) if settings.cache else None
    if built:
        return built[0]
    if entry:
        return _parsed(entry, shard.source.path, settings.damage)
    return _scan(shard, settings, most, threads, checker, surveyor)


def _scan(
    shard: FramedShard,
    settings: Settings,
    most: int,
    threads: int,
    checker: Decoder | None,
    surveyor: Surveyor | None,
) -> Scan:
    scan = Scan(0, np.zeros(1, np.int64), Losses(settings.damage), None)
    starts = Store(scan.offsets.dtype, (), Budget(memory_limit(), shard.source.path))
    end = shard.offset

    def visit(item: tuple[Frames, float], turn: Turn) -> None:
        nonlocal end
        chunk, problems, summary = item[0], Problems(), None
        if settings.damage.skips or surveyor:
            payloads, problems = shard.framing.open(chunk)
            refused = checker.decode(payloads)[1] if checker else []
            summary = surveyor and surveyor.look(cutting.without(payloads, refused))
            problems += refused
        # Without "skip" a damaged payload keeps its row, and fails when that row is read.
        problems = problems if settings.damage.skips else []
        good, base = cutting.without(chunk, problems), chunk.location(0).offset
        with turn:
            cutting.report(chunk, problems, scan.losses)
            scan.count += len(good.ids)
            if surveyor:
                scan.summary = surveyor.merge(scan.summary, summary, shard.source)
            if len(good.ids) and not settings.damage.verifies:
                np.add(good.starts, base, out=starts.reserve(len(good.ids), item[1]))
                end = base + int(good.ends[-1])
        if settings.progress:
            settings.progress(item[1])

    # Verifying reads every byte, since the disk may be what is at fault.
    chunks = cutting.cut(
        shard, scan.losses, most, settings.limit, sparse=not settings.damage.verifies
    )
    for_each(chunks, visit, threads)
    starts.reserve(1, 1)[0] = end
    scan.offsets = starts.finish()
    cutting.add_lines(shard, scan.losses)
    return scan


def _serialised(scan: Scan) -> list[Any]:
    losses = scan.losses
    first = [[error._problem, error.record, error.offset] for error in losses.problems[:1]]
    head = [losses.records, losses.size, losses.places, first, scan.summary]
    return _encoded(head, [scan.offsets])


def _parsed(entry: bytes, path: str | None, damage: DamagePolicy) -> Scan:
    (records, lost, places, first, summary), offsets = _decoded(entry)
    problems = [FormatError(problem, path, *location) for problem, *location in first]
    return Scan(len(offsets) - 1, offsets, Losses(damage, records, lost, places, problems), summary)


def _serialised_group(scans: list[Scan]) -> list[Any]:
    edges = offsets_of(np.array([len(scan.offsets) for scan in scans], np.int64))
    head = [edges.tolist(), [scan.summary for scan in scans]]
    return _encoded(head, [scan.offsets for scan in scans])


def _parsed_group(entry: bytes, damage: DamagePolicy) -> list[Scan]:
    (edges, summaries), offsets = _decoded(entry)
    return [
        Scan(stop - start - 1, offsets[start:stop], Losses(damage), summary)
        for (start, stop), summary in zip(pairwise(edges), summaries, strict=True)
    ]


def _encoded(head: Any, offsets: list[Int64s]) -> list[Any]:
    """An entry is the length of a JSON value, that value, and then offsets."""
    import json

    text = json.dumps(head).encode()
    return [len(text).to_bytes(8, "little"), text, *map(raw_bytes, offsets)]


def _decoded(entry: bytes) -> tuple[Any, Int64s]:
    import json

    end = 8 + int.from_bytes(entry[:8], "little")
    return json.loads(entry[8:end]), np.frombuffer(entry, np.int64, offset=end).copy()
