"""One path from rows to a result, for `load`, for `ds[...]` and for batches."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from fastload._engine.arguments import by_field, checked_out, chosen_fields
from fastload._engine.descriptions import Name
from fastload._engine.prepared import Prepared
from fastload._engine.recipes import Output
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink
from fastload._engine.store import Budget
from fastload._engine.streaming import Feed
from fastload._engine.table import Table
from fastload._engine.tasks import TASK_SIZE
from fastload._values.arrays import Rows, row_array
from fastload._values.convert import Convert
from fastload._values.recycler import Recycler

# Each field of a source: its table, and its name in that table.
Fields = dict[Name, tuple[Table, Name]]
# Scattered rows are taken this many at a time, which bounds the memory for their numbers.
ROWS_AT_ONCE = 1 << 18


class Reader:
    recycler: Recycler | None = None
    prepared: Prepared | None = None

    def __init__(
        self, source: Fields, settings: Settings, fields: Any, convert: Any, bounds: Any
    ) -> None:
        self.settings = settings
        self.names = chosen_fields(source, fields)
        self.bare = isinstance(fields, str) or self.names == [None]
        converts = by_field("convert", convert, self.names, source)
        limits = by_field("bounds", bounds, self.names, source)
        outputs: dict[Table, list[Output]] = {}
        for name in self.names:
            table, field = source[name]
            output = Output(name, field, table.columns[field], converts.get(name), limits.get(name))
            outputs.setdefault(table, []).append(output)
        self.tables = [table.select(chosen) for table, chosen in outputs.items()]

    @property
    def outputs(self) -> list[Output]:
        found = {output.name: output for table in self.tables for output in table.outputs}
        return [found[name] for name in self.names]

    def source(self) -> Fields:
        """The selected fields, unconverted, for making another reader of the same records."""
        found = {o.name: (table, o.field) for table in self.tables for o in table.outputs}
        return {name: found[name] for name in self.names}

    def over(self, source: Fields, new_axis: bool = False) -> "Reader":
        """A reader that converts alike, of other tables. Their records may have an axis more."""
        converts = {o.name: o.convert for o in self.outputs if o.convert and o.name in source}
        bounds = {o.name: o.bounds for o in self.outputs if o.name in source}
        for name, c in converts.items() if new_axis else ():
            axis = c.axis + (c.axis >= 0)
            converts[name] = Convert(c.dtype, divide=c.divide, mean=c.mean, std=c.std, axis=axis)
        reader = Reader(source, self.settings, None, converts, bounds)
        reader.bare, reader.recycler = self.bare, self.recycler
        return reader

    def prepare(self) -> int:
        """As `index`, for a reader that will be asked for many batches."""
        count = self.index()
        self.prepared = Prepared.of(self.tables)
        return count

    def recycling(self, most: int) -> "Reader":
        """The same reader, for many results of one size of which about `most` live at a time."""
        reader = copy(self)
        reader.recycler = Recycler(most)
        return reader

    def index(self) -> int:
        """Prepare for reading by row, and return the number of records."""
        if any(table.scalar for table in self.tables):
            raise ValueError("an array of rank 0 has no records; load it whole, or choose fields=")
        return self.require_equal([table.index() for table in self.tables])

    def require_equal(self, counts: list[int]) -> int:
        for table, count in zip(self.tables, counts, strict=True):
            if count != counts[0]:
                raise table.inputs[0].error(
                    f"{table.outputs[0]} has {count:,} records, but {self.tables[0].outputs[0]} "
                    f"has {counts[0]:,}. Columns must have equal lengths."
                )
        return counts[0]

    def read(self, rows: Rows, out: Any = None, threads: int | None = None) -> Any:
        if out is None and not isinstance(rows, range) and (prepared := self.prepared):
            size = len(rows) * prepared.row_size
            small = size < TASK_SIZE and len(rows) <= ROWS_AT_ONCE
            alone = small and (threads or self.settings.threads_for(size)) == 1
            if alone and (columns := prepared.read(rows, self.recycler)):
                return self._shaped(columns)
        sinks = self.sinks(len(rows), out)
        self.fill(sinks, rows, threads)
        return self.finish(sinks, out)

    def read_once(self, rows: Rows | None, out: Any = None) -> list[Sink]:
        """Read every record, or some rows, unpacking a stream only if their order needs it."""
        sinks = self.sinks(None if rows is None else len(rows), out)
        for table, sink in zip(self.tables, sinks, strict=True):
            if rows is None:
                table.read_all(sink)
            elif table.streams() and _ascending(rows):
                feed = Feed(table)
                for start in range(0, len(rows), ROWS_AT_ONCE):
                    feed.fill(row_array(rows[start : start + ROWS_AT_ONCE]), sink)
                feed.finish()
            else:
                _fill(table, sink, rows, None)
        return sinks

    def fill(self, sinks: list[Sink], rows: Rows, threads: int | None = None) -> None:
        for table, sink in zip(self.tables, sinks, strict=True):
            _fill(table, sink, rows, threads)

    def sinks(self, count: int | None, out: Any = None) -> list[Sink]:
        """Empty sinks for `count` records, or for all. `out` and the size are checked here."""
        arrays = None if out is None else checked_out(out, self.names, self.tables, count)
        budget = Budget(self.settings.limit, self.tables[0].inputs[0].path, self.recycler)
        sinks, size = [], 0
        for table in self.tables:
            sinks.append(
                Sink(table.outputs, budget, table.count if count is None else count, arrays)
            )
            size += sinks[-1].new_bytes * (sinks[-1].expected or 0)
        budget.require(size)
        return sinks

    def finish(self, sinks: list[Sink], out: Any = None) -> Any:
        columns = {}
        for table, sink in zip(self.tables, sinks, strict=True):
            for name, column in sink.finish().items():
                columns[name] = column.reshape(()) if table.scalar else column
        if out is not None:
            columns.update(out if isinstance(out, Mapping) else {self.names[0]: out})
        return self._shaped(columns)

    def _shaped(self, columns: dict[Name, Any]) -> Any:
        return columns[self.names[0]] if self.bare else {name: columns[name] for name in self.names}

    def warn_of_losses(self) -> None:
        for table in self.tables:
            for losses in table.losses:
                losses.warn()


def _fill(table: Table, sink: Sink, rows: Rows, threads: int | None) -> None:
    whole = isinstance(rows, range) and rows.step == 1
    step = max(1, len(rows)) if whole else ROWS_AT_ONCE
    for start in range(0, len(rows), step):
        table.read(rows[start : start + step], sink, threads)


def _ascending(rows: Rows) -> bool:
    return rows.step > 0 if isinstance(rows, range) else bool((rows[1:] >= rows[:-1]).all())
