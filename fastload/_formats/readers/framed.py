"""The reader of formats whose records vary in length, and have to be found one after another."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fastload._core.damage import STRICT, DamagePolicy
from fastload._core.options import Settings
from fastload._core.source import Build, ByteSource
from fastload._formats.fields import (
    Contents,
    Facts,
    Fields,
    Findings,
    Progress,
    Wanted,
    field_facts,
    fields_of,
    problems_of,
)
from fastload._formats.format import Files, OpenRequest, Reader
from fastload._formats.readers.sizes import is_small
from fastload._storage.cache.cache import Cache
from fastload._storage.memory import Memory
from fastload._storage.probe import Probe
from fastload._tables import cutting
from fastload._tables.framed import MOST_RECORDS, FramedTable
from fastload._tables.shards import FramedShard
from fastload._values.errors import FormatError

# A large file is described by about this many of its first bytes.
SAMPLE_SIZE = 4 << 20


class FramedReader(Reader):
    """`parse` says how a file's records are framed and decoded, in a list of one description."""

    def __init__(self, parse: Callable[[Probe], Sequence[FramedShard]]) -> None:
        self.parse = parse

    def _shard(self, files: Files, number: int = 0) -> FramedShard:
        return files.header(number, self.parse)[0]

    def open(self, files: Files, request: OpenRequest) -> Contents:
        table = FramedTable(list(files.sources), partial(self._shard, files), request.settings)
        infer = table.shard(0).infer
        inferred = infer(table, request.wanted, request.may_guess) if infer else None
        guessed = request.may_guess and not isinstance(inferred, str | None)
        return Contents(fields_of([table]), inferred, guessed)

    def head(self, file: Files, count: int, request: OpenRequest) -> Fields:
        start = _start_of(self._shard(file), count)
        return fields_of([_table(start, request.settings, request.wanted)])

    def verify(self, file: Files, progress: Progress) -> Findings:
        shard = self._shard(file)
        settings = Settings(damage=DamagePolicy.VERIFY, progress=progress)
        table = FramedTable([shard.source], lambda _: shard, settings)
        try:
            if shard.infer and isinstance(shard.infer(table, None, False), str):
                # Payloads aren't decoded, so a second scan would find nothing new.
                table.surveyed_clean = True
        except FormatError as error:
            if not table.scans:
                raise
            # The features disagree, but what the scan found out about the records still holds.
            scan = table.scans[0]
            return Findings(scan.count, [*problems_of(scan.losses, shard.source), error])
        return Findings(table.index(), problems_of(table.losses[0], shard.source))

    def describe(self, file: Files, exact: bool) -> Facts:
        shard = self._shard(file)
        # Only an index that takes long to make is worth a place in the cache.
        cache = None if is_small(file) else Cache() if exact else _ExistingEntries()
        with suppress(_NotCached):
            table = _table(shard, Settings(cache=cache))
            return {"fields": field_facts(table, table.index())}
        start = _start_of(shard, enough=SAMPLE_SIZE)
        table = _table(start, Settings())
        facts: Facts = {"fields": field_facts(table, None), "sampled_records": table.index()}
        if shard.source.size and start.source.size:
            facts["estimated_records"] = table.index() * shard.source.size // start.source.size
        return facts

    def record_offsets(self, probe: Probe) -> list[int]:
        return [shard.offset for shard in self.parse(probe)]


def _table(shard: FramedShard, settings: Settings, wanted: Wanted = None) -> FramedTable:
    table = FramedTable([shard.source], lambda _: shard, settings)
    if shard.infer:
        shard.infer(table, wanted, False)
    return table


def _start_of(
    shard: FramedShard, most: int = sys.maxsize, enough: int = sys.maxsize
) -> FramedShard:
    """The first records, up to about `enough` bytes, as a file of their own in memory."""
    data, count = bytearray(), 0
    for chunk, _ in cutting.cut(shard, STRICT, min(most, MOST_RECORDS), Settings().limit):
        ends = chunk.ends[: most - count]
        data.extend(chunk.data[: ends[-1]])
        count += len(ends)
        if count == most or len(data) >= enough:
            break
    if shard.ending:
        data += shard.ending.marker
    return replace(shard, source=Memory(bytes(data), shard.source.path), offset=0, count=None)


class _NotCached(Exception):
    pass


class _ExistingEntries(Cache):
    """Stops a scan before it starts."""

    def read(self, source: ByteSource, kind: str, build: Build | None) -> bytes | None:
        content = super().read(source, kind, None)
        if content is None and build:
            raise _NotCached
        return content
