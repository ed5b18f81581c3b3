"""`fastload convert`."""

import os
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from fastload._cli.files import field_names, inputs
from fastload._cli.terminal import FINE, Bar, UsageError, complain, counted, explain, say
from fastload._engine.reader import Reader
from fastload._engine.settings import Settings
from fastload._formats import FORMATS
from fastload._formats.detect import describe, formats_named
from fastload._formats.format import Batch, Format
from fastload._io.compression import split_suffix
from fastload._opening import Resolved, all_inputs, open_source
from fastload._save import save
from fastload._training.steps import InOrder, Step

HELP = """\
Write the records of one or more files in another format.

Sources are joined in order; NAME=FILE makes a file a named field instead. DST's
name gives the format and the compression (.gz, .xz, .bz2). Memory stays bounded,
and DST appears whole or not at all.

examples:
  fastload convert base.fvecs base.npy
  fastload convert "data_batch_*.bin" cifar.tfrecord.gz
  fastload convert cifar.npz labels.npy --fields label
  fastload convert image=images-idx3-ubyte label=labels-idx1-ubyte mnist.npz"""

BATCH_SIZE = 4 << 20
WRITABLE = [name for name, each in FORMATS.items() if each.write]
# The other formats hold one unnamed array.
WITH_FIELDS = {"npz", "tfrecord", "cifar10", "cifar100", "rsv", "groundtruth"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help="a path or a glob, or NAME=FILE")
    add("destination", metavar="DST", help="the file to write")
    add("--to", choices=WRITABLE, metavar="NAME", help="DST's format, if its name doesn't tell")
    add("--fields", type=field_names, action="extend", metavar="A,B", help="keep only these")
    add("--skip-damaged", action="store_true", help="leave out damaged records, with a warning")
    add("-f", "--force", action="store_true", help="replace DST if it exists")


def run(arguments: Namespace) -> int:
    path, fields = arguments.destination, arguments.fields
    if os.path.isdir(path):
        raise UsageError(f"{path} is a directory; name the file to write")
    if os.path.lexists(path) and not arguments.force:
        raise UsageError(f"{path} exists; --force replaces it")
    target, source = _target(path, arguments.to), _source(arguments.sources)
    try:
        settings = Settings(skip=arguments.skip_damaged)
        copies = not (fields or arguments.format) and _copies_payloads(source, target)
        format = "tfrecord-raw" if copies else arguments.format
        opened = open_source(source, format, "auto", settings, fields)
        if not opened.fields:
            raise UsageError("the source has no fields to write")
        reader = Reader(opened.fields, settings, fields, None, None)
        counts = [table.index() for table in reader.tables]
        _require_fit(reader, counts, target)
        with Bar(path) as bar:
            save(path, _batches(reader, counts, target, source, bar), format=target.name)
    finally:
        _close(source)
    with warnings.catch_warnings(record=True, action="always") as losses:
        reader.warn_of_losses()
    for loss in losses:
        complain(f"warning: {explain(loss.message)}")
    amount = counted(counts[0], "record") if _aligned(reader, counts) else None
    say(f"{path}: wrote {amount or counted(len(counts), 'array')} as {target.name}")
    return FINE


def _target(path: str, to: str | None) -> Format:
    named = [FORMATS[to]] if to else formats_named(split_suffix(os.path.basename(path))[0])
    if not named or not named[0].write:
        raise UsageError(f"the name {path} tells no writable format; use --to {'|'.join(WRITABLE)}")
    return named[0]


def _source(arguments: list[str]) -> Resolved:
    groups: dict[str, Any] = {}
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        try:
            name, found = "", inputs(argument)
        except FileNotFoundError:
            # Paths come first, since partitioned data has folders such as split=train.
            if not (name and equals):
                raise
            found = inputs(rest)
        groups.setdefault(name, []).extend(found)
    if "" in groups and len(groups) > 1:
        raise UsageError("give every source as NAME=FILE, or none")
    source: Resolved = groups.get("", groups)
    return source


def _close(source: Resolved) -> None:
    for each in all_inputs(source):
        each.close()


def _copies_payloads(source: Resolved, target: Format) -> bool:
    """Decoding and encoding would turn absent features into empty ones, and drop unknown fields."""
    return (
        target.name.startswith("tfrecord")
        and isinstance(source, list)
        and all(each.repeatable for each in source)
        and all(describe(each, None, "auto", None)[0].name == "tfrecord" for each in source)
    )


def _aligned(reader: Reader, counts: list[int]) -> bool:
    return len(set(counts)) == 1 and not any(table.scalar for table in reader.tables)


def _require_fit(reader: Reader, counts: list[int], target: Format) -> None:
    names = ", ".join(map(str, reader.names))
    if len(reader.names) > 1 and target.name not in WITH_FIELDS:
        raise UsageError(f"{target.name} holds one array; choose one of {names} with --fields")
    if len(counts) > 1 and not _aligned(reader, counts) and not target.holds_any_arrays:
        raise UsageError(f"{names} differ in length, which only npz can hold; choose with --fields")
    unnamed = reader.names == [None] and not reader.outputs[0].column.is_bytes
    if unnamed and target.name in WITH_FIELDS - {"npz"}:
        raise UsageError(f"{target.name} holds named fields; give the source as NAME=FILE")


def _batches(
    reader: Reader, counts: list[int], target: Format, source: Resolved, bar: Bar
) -> Iterator[Any]:
    sizes = [table.record_size() for table in reader.tables]
    # Aligned fields advance together. Otherwise each gets its own share of a batch.
    together = _aligned(reader, counts)
    steps = [
        max(1, BATCH_SIZE // max(1, sum(sizes) if together else len(sizes) * s)) for s in sizes
    ]
    total = max(-(-count // step) for count, step in zip(counts, steps, strict=True))
    streams = []
    for table, count, step in zip(reader.tables, counts, steps, strict=True):
        fields = {output.name: (table, output.field) for output in table.outputs}
        streams.append(_pieces(Reader(fields, reader.settings, None, None, None), count, step))

    batch: Batch = {}
    for number, pieces in enumerate(zip_longest(*streams, fillvalue={})):
        # Every batch needs every field, so one that has run out is there with no records.
        batch = {name: _emptied(column) for name, column in batch.items()}
        batch |= {name: column for piece in pieces for name, column in piece.items()}
        if None in batch or target.name not in WITH_FIELDS:
            yield batch[reader.names[0]]
        else:
            yield {name: batch[name] for name in reader.names}
        bar.update((number + 1) / max(1, total))
    # DST may be one of the sources, and Windows can't replace a file that is open.
    _close(source)


def _pieces(reader: Reader, count: int, step: int) -> Iterator[Batch]:
    read = InOrder(reader)
    # A source with no records still gives one batch, which carries the dtypes and shapes.
    for start in range(0, max(1, count), step):
        rows = range(start, min(start + step, count))
        piece = read(Step(start, rows, rows.stop == count))()
        yield {None: piece} if reader.bare else piece


def _emptied(column: Any) -> Any:
    return (np.atleast_1d(column) if isinstance(column, np.ndarray) else column)[:0]
