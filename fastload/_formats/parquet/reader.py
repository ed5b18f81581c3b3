"""The format: opening reads each file's footer, and no more unless damage is to be skipped."""

import json
import re
from collections.abc import Mapping
from itertools import groupby

import numpy as np

from fastload._core.damage import DamagePolicy, Losses
from fastload._core.options import SMALL_JOB, Settings
from fastload._core.source import cached
from fastload._formats.arrow.columnar import ColumnarReader
from fastload._formats.arrow.leaves import Leaf, leaves_of, matched
from fastload._formats.arrow.writer import write_parquet
from fastload._formats.fields import (
    Contents,
    Findings,
    Progress,
    fields_of,
    problems_of,
)
from fastload._formats.format import Files, Fit, Format, OpenRequest
from fastload._formats.parquet.decoding import RowGroup
from fastload._formats.parquet.footer import ENCRYPTED, MAGIC, Footer
from fastload._formats.parquet.shards import Shard, fields_in
from fastload._formats.parquet.table import ParquetRows
from fastload._kernels.executor import for_each
from fastload._storage.probe import Probe
from fastload._values.errors import ChangedError, FormatError, LimitError


class ParquetReader(ColumnarReader):
    def open(self, files: Files, request: OpenRequest) -> Contents:
        settings = request.settings
        footers = _footers(files, settings)
        schemas, sources = [each.schema for each in footers], [each.source for each in footers]
        selected = matched(schemas, sources, request.wanted, settings.fill)
        shards = [_shard(*each) for each in zip(footers, selected, strict=True)]
        losses = [Losses(settings.damage) for _ in shards]
        if settings.damage.skips:
            shards = [_sound_part(*each, settings) for each in zip(shards, losses, strict=True)]
        for shard in shards:
            _refuse_known_nulls(shard, settings)
        runs = [list(run) for _, run in groupby(shards, _types)]
        tables = [ParquetRows(run, settings) for run in runs]
        tables[0].losses = losses
        images = [name for name, leaf in selected[0].items() if leaf.is_image]
        return Contents(fields_of(tables), images=images)

    def header(self, file: Files, settings: Settings) -> Footer:
        return file.header(0, Footer)

    def table(self, header: Footer, leaves: dict[str, Leaf], settings: Settings) -> ParquetRows:
        return ParquetRows([_shard(header, leaves)], settings)

    def verify(self, file: Files, progress: Progress) -> Findings:
        footer = file.header(0, Footer)
        shard = _shard(footer, leaves_of(footer.schema))
        losses = Losses(DamagePolicy.VERIFY)
        for group, error in _damage(shard, Settings(), progress, with_text=True):
            losses.report(error, 0, len(footer.rows(group)))
        return Findings(int(footer.edges[-1]) - losses.records, problems_of(losses, footer.source))


def _footers(files: Files, settings: Settings) -> list[Footer]:
    """Without its footer, a file's records can't even be counted, so all of it is skipped."""

    def read(number: int) -> Footer | FormatError:
        try:
            return files.header(number, Footer)
        except FormatError as error:
            settings.damage.admit(error)
            return error

    found = files.each(read)
    footers = [each for each in found if isinstance(each, Footer)]
    for each in found:
        if isinstance(each, FormatError):
            if not footers:
                raise each
            settings.damage.pass_over(each)
    return footers


def _shard(footer: Footer, leaves: Mapping[str, Leaf]) -> Shard:
    return Shard(footer, fields_in(footer, leaves), np.flatnonzero(np.diff(footer.edges)))


def _types(shard: Shard) -> object:
    return {name: field.leaf.column for name, field in shard.fields.items()}


def _refuse_known_nulls(shard: Shard, settings: Settings) -> None:
    """Where the statistics count a null, decoding that group raises the error, with its record."""
    for name, field in shard.fields.items():
        if field.flat is None or settings.fill.of(name) is not None:
            continue
        group = int(shard.footer.summary.first_with_nulls[field.flat])
        if field.leaf.column.dtype.kind not in "fmM" and group in shard.groups:
            for _ in RowGroup(shard, group, [name]).pieces(settings):
                pass


def _damage(
    shard: Shard, settings: Settings, progress: Progress, with_text: bool = False
) -> list[tuple[int, FormatError]]:
    """The row groups in which a selected field can't be decoded."""
    groups = shard.groups.tolist()

    def check(k: int, _: object) -> tuple[int, FormatError] | None:
        try:
            RowGroup(shard, groups[k], list(shard.fields)).check(with_text)
        except (ChangedError, LimitError):
            raise
        except FormatError as error:
            return groups[k], error.with_traceback(None)
        finally:
            progress((k + 1) / len(groups))
        return None

    threads = settings.threads_for(SMALL_JOB, shard.footer.source.in_flight)
    return [each for each in for_each(range(len(groups)), check, threads) if each]


def _sound_part(shard: Shard, losses: Losses, settings: Settings) -> Shard:
    """A dataset's length can't change, so the damage is looked for now. The cache remembers it."""
    source = shard.footer.source

    def survey() -> bytes:
        found = _damage(shard, settings, lambda share: None)
        return json.dumps([(k, e._problem, e.record, e.offset) for k, e in found]).encode()

    kind = f"parquet damage {sorted(shard.fields)}"
    damage = json.loads(cached(settings.cache, source, kind, survey))
    for group, *error in damage:
        size = int(shard.footer.entry(group)[1]["size"].sum())
        losses.report(source.error(*error), size, len(shard.footer.rows(group)))
    return shard._replace(groups=np.setdiff1d(shard.groups, [each[0] for each in damage]))


def _sniff(probe: Probe) -> Fit:
    magic = probe.head[: len(MAGIC)]
    if magic not in (MAGIC, ENCRYPTED):
        return Fit.NO
    # Four letters may be there by chance, but not with a page's header or the same four at the end.
    if re.match(rb"PAR1\x15[\0\x02\x04\x06]\x15", probe.head):
        return Fit.CERTAIN
    ends_so = probe.size and probe.glance(len(magic), probe.size - len(magic)) == magic
    return Fit.CERTAIN if ends_so else Fit.LIKELY


FORMATS = [
    Format(
        "parquet",
        r"\.(parquet|parq|pq)$",
        _sniff,
        ParquetReader(),
        write_parquet,
        has_signature=True,
        writes_columns=True,
    )
]
