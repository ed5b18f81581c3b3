"""The format "arrow": IPC files and streams, Feather, and the shards of `save_to_disk`."""

from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from fastload._core.damage import DamagePolicy
from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._formats.arrow import ipc
from fastload._formats.arrow.buffers import Buffers
from fastload._formats.arrow.columnar import ColumnarReader
from fastload._formats.arrow.compact import Inflater
from fastload._formats.arrow.ipc import IpcFile
from fastload._formats.arrow.leaves import Leaf, matched
from fastload._formats.arrow.locating import LeafLocator, record_batches
from fastload._formats.arrow.pieces import Pieces
from fastload._formats.arrow.writer import write_arrow
from fastload._formats.fields import (
    Contents,
    Findings,
    Progress,
    check_rows,
    fields_of,
    problems_of,
)
from fastload._formats.format import Files, Fit, Format, OpenRequest
from fastload._storage.probe import Probe
from fastload._storage.unpack import unpack
from fastload._values.arrays import Int64s


class FilePieces(NamedTuple):
    """What is kept of a file once its index has been dropped."""

    file: IpcFile
    counts: Int64s
    buffers: dict[str, Buffers]
    size: int
    # The start and stop of each batch's body.
    bodies: Int64s


class ArrowReader(ColumnarReader):
    def open(self, files: Files, request: OpenRequest) -> Contents:
        settings = request.settings
        opened = _ipc_files(files, settings)
        schemas = [file.schema for file in opened]
        leaves = matched(schemas, files.sources, request.wanted, settings.fill)
        inflaters = {name: Inflater() for name in leaves[0]}
        parts = files.each(lambda k: _file_pieces(opened[k], leaves[k], inflaters, settings))
        # Each run of files that store the selected fields alike is a table.
        runs = groupby(zip(parts, leaves, strict=True), lambda pair: pair[1])
        tables = [_joined([part for part, _ in run], settings) for _, run in runs]
        for table in tables:
            table.refuse_nulls()
        images = [name for name, leaf in leaves[0].items() if leaf.is_image]
        return Contents(fields_of(tables), images=images)

    def header(self, file: Files, settings: Settings) -> IpcFile:
        return _ipc_files(file, settings)[0]

    def table(self, header: IpcFile, leaves: dict[str, Leaf], settings: Settings) -> Pieces:
        inflaters = {name: Inflater() for name in leaves}
        return _joined([_file_pieces(header, leaves, inflaters, settings)], settings)

    def verify(self, file: Files, progress: Progress) -> Findings:
        settings = Settings(damage=DamagePolicy.VERIFY, fill=Fill(0))
        table, _ = self.readable(file, OpenRequest(settings))
        records, problems = check_rows(table, file.sources[0], progress)
        return Findings(records, problems + problems_of(table.losses[0], file.sources[0]))


def _ipc_files(files: Files, settings: Settings) -> list[IpcFile]:
    def parse(probe: Probe) -> IpcFile:
        if sniff(probe) is Fit.NO:
            problem = f"it starts with {probe.head[:8]!r}, as no Arrow file or stream does."
            raise probe.source.error(problem, offset=0)
        damaged = settings.damage.skips
        source = unpack(probe.source, settings.cache, settings.max_bytes, damaged=damaged)
        return IpcFile(source, settings)

    return files.headers(parse)


def _file_pieces(
    file: IpcFile, leaves: dict[str, Leaf], inflaters: dict[str, Inflater], settings: Settings
) -> FilePieces:
    file.scan(settings)
    locators = {name: LeafLocator(file, leaf) for name, leaf in leaves.items()}
    size = sum(locator.size for locator in locators.values())
    # The cache keeps a remote file in segments, most of which a few narrow fields wouldn't need.
    compacts = file.source.in_flight > 1 and size < file.source.size // 2
    buffers = {name: each.buffers(inflaters[name], compacts) for name, each in locators.items()}
    batches = record_batches(file)
    counts, starts, sizes = (file.index[batches + k] for k in (ipc.ROW_COUNT, ipc.START, ipc.SIZE))
    del file.index, file.starts  # They describe every field, and there may be thousands of files.
    return FilePieces(file, counts, buffers, size, np.array([starts, starts + sizes]))


def _joined(parts: list[FilePieces], settings: Settings) -> Pieces:
    table = Pieces(
        {name: Buffers.joined([part.buffers[name] for part in parts]) for name in parts[0].buffers},
        np.concatenate([part.counts for part in parts]),
        sum(part.size for part in parts),
        settings,
        [part.file.source for part in parts],
        [0, *accumulate(len(part.counts) for part in parts[:-1])],
    )
    table.losses = [part.file.losses for part in parts]
    if table.in_flight > 1 and all(
        each.sources == table.sources for each in table.buffers.values()
    ):
        numbers = np.arange(len(parts)).repeat([len(part.counts) for part in parts])
        table.bodies = np.vstack([numbers, np.hstack([part.bodies for part in parts])])
    return table


def sniff(probe: Probe) -> Fit:
    is_file = probe.head.startswith(ipc.MAGIC + b"\0\0")
    return Fit.CERTAIN if is_file or ipc.starts_a_stream(probe.head) else Fit.NO


FORMATS = [
    Format(
        "arrow",
        r"\.(arrows?|feather|ipc)$",
        sniff,
        ArrowReader(),
        write_arrow,
        has_signature=True,
        writes_columns=True,
    )
]
