"""From arguments to inputs, and a look at the start of one without reading the rest."""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from fastload._cli.terminal import EXPECTED, FINE, fail
from fastload._engine import cutting
from fastload._engine.descriptions import Framed, Name, Strided, Unreadable
from fastload._engine.framed import MOST_RECORDS, FramedTable
from fastload._engine.losses import STRICT
from fastload._engine.reader import Fields, Reader
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink
from fastload._engine.store import Budget
from fastload._engine.strided import StridedTable
from fastload._engine.table import Table
from fastload._engine.threads import ANY_TIME
from fastload._formats.detect import describe, format_for
from fastload._formats.inference import infer
from fastload._io.inputs import Input, Memory
from fastload._io.sources import inputs_of


def inputs(argument: str) -> list[Input]:
    return inputs_of(sys.stdin.buffer if argument == "-" else argument)


def field_names(text: str) -> list[str]:
    return text.split(",")


def for_each_file(arguments: Sequence[str], work: Callable[[Input], int]) -> int:
    """Return the worst exit status. One file's failure doesn't stop the others."""

    def attempt(job: Callable[[Any], int], item: Any) -> int:
        try:
            return job(item)
        except BrokenPipeError:
            raise
        except EXPECTED as error:
            return fail(error)

    def one_file(source: Input) -> int:
        with closing(source):
            return work(source)

    def one_argument(argument: str) -> int:
        return max(attempt(one_file, source) for source in inputs(argument))

    return max((attempt(one_argument, argument) for argument in arguments), default=FINE)


def table_of(part: Strided | Framed, settings: Settings, fields: list[str] | None = None) -> Table:
    if isinstance(part, Strided):
        return StridedTable([part], settings)
    table = FramedTable([part], settings)
    if part.decoder is None:
        infer(table, fields, False)
    return table


def start_of(part: Framed, most_records: int = sys.maxsize, enough: int = sys.maxsize) -> Framed:
    """The first records, up to about `enough` bytes, as a file of their own in memory."""
    data, count = bytearray(), 0
    for chunk, _ in cutting.cut(part, STRICT, min(most_records, MOST_RECORDS), Settings().limit):
        ends = chunk.ends[: most_records - count]
        data += chunk.data[: ends[-1]]
        count += len(ends)
        if count == most_records or len(data) >= enough:
            break
    return replace(part, input=Memory(bytes(data), part.input.path), offset=0, count=None)


def head(
    source: Input, format: str | None, count: int, fields: list[str] | None = None
) -> dict[Name, Any]:
    """Up to `count` records of each field. An array of rank 0 counts as one record."""
    settings = Settings()
    found: Fields = {}
    for part in describe(source, format_for(format), "auto", None)[2]:
        if not isinstance(part, Unreadable):
            short = start_of(part, count) if isinstance(part, Framed) else part
            table = table_of(short, settings, fields)
            found |= {name: (table, name) for name in table.columns}
        elif fields is None or part.name in fields:
            raise part.error
    reader = Reader(found, settings, fields, None, None)
    columns: dict[Name, Any] = {}
    for table in reader.tables:
        sink = Sink(table.outputs, Budget(settings.limit, source.path))
        _read_first(table, count, sink)
        columns |= sink.finish()
    return {name: columns[name] for name in reader.names}


def _read_first(table: Table, count: int, sink: Sink) -> None:
    if not table.streams():
        return table.read(range(min(count, table.index())), sink)
    # `load` would go on to the stream's end, for its checksum.
    for chunk in table.chunks(0):
        chunk.select(np.arange(min(len(chunk), count - sink.count))).put(sink, 0, ANY_TIME)
        if sink.count == count:
            break
