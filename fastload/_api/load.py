"""`load`: a whole source, or some rows of it, into arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastload._core.fill import Fill
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, take
from fastload._core.schema import Columns
from fastload._core.source import ByteSource
from fastload._core.stage import StageContext
from fastload._dataset.arguments import by_field, checked_out, settled_fields, with_out
from fastload._dataset.opening import Resolved, all_sources, open_source, resolve
from fastload._dataset.planning import Opened, Planned
from fastload._formats.format import WrongGuess
from fastload._storage.local import Allowance
from fastload._tables.joins import equal_length
from fastload._values import types
from fastload._values.arrays import select_rows
from fastload._values.errors import FormatError, LimitError, let_go
from fastload._values.slices import Slices
from fastload._weights.loading import fieldwise_load
from fastload._weights.subtensors import cursors_for
from fastload._weights.targets import require_usable


def load(
    source: types.Source,
    *,
    format: types.Formats = None,
    fields: types.FieldNames = None,
    rows: types.Selection | Slices | Mapping[str, types.Selection | Slices] | None = None,
    convert: types.Conversions = None,
    bounds: types.Intervals = None,
    out: types.Out = None,
    compression: types.Compression = "auto",
    on_error: types.OnError = "raise",
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: types.StorageOptions = None,
    stack: bool = False,
    classes: Sequence[str] | None = None,
    fill: types.Fills = None,
) -> Any:
    """Read records into an array, or a dict of them if the format has named fields.

    Parameters
    ----------
    source
        A path, a folder, a pattern, a URL, bytes or a binary file object; a list of those, which
        are joined; or a dict of them, which gives named columns.
    format
        A format's name, a `Layout` or an `Example`. By default it is detected.
    fields
        One name, to get that column, or a list of names, to get a dict. "meta" also stands for
        all the fields whose names start with "meta.".
    rows
        A slice, an integer array or a mask; a tuple of slices, for a sub-tensor; or a dict of those
        by field, which leaves the other fields whole.
    convert
        A dtype, a `Convert`, an `Image` or a `Pad`, or a dict of them by field.
        `str` makes `Text` of strings. For a checkpoint, one float dtype applies to all the float
        tensors.
    bounds
        `(low, high)`, inclusive, or a dict of them. A stored value outside is a `CheckError`.
    out
        An array or tensor with any strides, or a dict of them, to fill and return. For a
        checkpoint, it must have every stored tensor, unless `fields` chooses some.
    compression
        The codec, or None. By default it is told from the content.
    on_error
        "skip" leaves out damaged records, with a `DataLossWarning` for each file.
    max_bytes
        The largest result allowed. By default, the machine's memory.
    threads
        By default, the processors that this process may use. Results don't depend on it.
    progress
        Whether to show a bar, which needs tqdm.
    storage_options
        For URLs: `endpoint_url`, `anon`, `key`, `secret`, `token`, `profile`, `region`, `headers`.
    stack
        Whether each file is one record. Equal shapes give an array, and a first axis that differs
        a `Ragged`.
    classes
        For an image folder, the names of the class folders in the order of their labels.
    fill
        For Parquet, Arrow and JSON Lines: the number that replaces null numbers and makes null
        strings and lists empty, or a dict by field, which may also give a string.

    Examples
    --------
    >>> fl.save("numbers.npy", np.arange(6).reshape(3, 2))
    >>> fl.load("numbers.npy", rows=[2, 0], convert="float32")
    array([[4., 5.],
           [0., 1.]], dtype=float32)
    """
    settings = Settings.of(threads, on_error, max_bytes)
    settings.share = _least_share(rows, convert, out)
    settings.stack = bool(stack)
    settings.fill = Fill(fill)
    resolved = resolve(
        source,
        Allowance(),
        format=format,
        classes=classes,
        storage_options=storage_options,
        stack=settings.stack,
        damage=settings.damage,
    )
    sources = all_sources(resolved)
    fields = settled_fields(fields)
    bar = _progress_bar() if progress else None
    call = _Load(resolved, sources, settings, fields, rows, convert, bounds, out, bar)
    try:
        # A wrong guess means a second read, which a pipe doesn't allow.
        reads_all = rows is None and out is None and not settings.damage.skips
        if reads_all and all(each.repeatable for each in sources):
            with suppress(WrongGuess):
                return call.read(
                    open_source(resolved, format, compression, settings, fields, guess=True)
                )
        return call.read(open_source(resolved, format, compression, settings, fields))
    except FormatError as error:
        let_go(error)
        raise
    except MemoryError:
        problem = "it needs more memory than this process can have. Use rows= or fastload.open."
        raise LimitError(problem, sources[0].path if sources else None) from None
    finally:
        for each in sources:
            each.close()
        if bar is not None:
            bar.close()


@dataclass(slots=True)
class _Load:
    """One call's arguments. They are used twice if a guessed schema proves wrong."""

    resolved: Resolved
    sources: list[ByteSource]
    settings: Settings
    fields: Any
    rows: Any
    convert: Any
    bounds: Any
    out: Any
    bar: Any

    def read(self, opened: Opened) -> Any:
        budget = Budget(self.settings.limit, self.sources[0].path if self.sources else None)
        context = Context(budget, used=self.out is not None)
        if kind := fieldwise_load(opened, self.rows, self.out):
            fieldwise = kind(
                opened, self.settings, self.fields, self.rows, self.convert, self.bounds, self.out
            )
            return fieldwise.run(self.sources, context, self.bar)
        if not opened.fields and self.fields is None:
            return {}
        planned = self._plan(opened)
        columns = self._columns(planned, context)
        result = columns[planned.names[0]] if planned.bare else columns
        return result if self.out is None else with_out(result, self.out)

    def _plan(self, opened: Opened) -> Planned:
        try:
            planned = opened.plan(self.fields, self.convert, self.bounds, self.settings)
        except ValueError:
            if opened.guessed:
                raise WrongGuess from None
            raise
        # Only a conversion, or a checkpoint among columns, can give a dtype that numpy lacks.
        if self.convert is not None or isinstance(self.resolved, dict):
            given = by_field("out", self.out, planned.names, planned.names)
            for part in planned.parts:
                for name in part.schema.keys() - given:
                    require_usable(name, part.schema[name].dtype)
        return planned

    def _columns(self, planned: Planned, context: Context) -> Columns:
        if self.settings.damage.skips and self.out is None:
            context.stages = StageContext(may_shrink=True)
        if self.rows is None:
            aligned = isinstance(self.resolved, dict)
            columns = _whole(planned, self.out, context, self.bar, aligned)
        else:
            columns = _some(planned, self.rows, self.out, context, self.bar)
        if self.settings.damage.skips:
            planned.warn_of_losses()
        return context.stages.without_lost(columns) if context.stages else columns


def _whole(planned: Planned, out: Any, context: Context, bar: Any, aligned: bool) -> Columns:
    parts = planned.parts
    arrays = {}
    if out is not None:
        if not any(table.streams() for part in parts for table in part.tables()):
            for part in parts:
                part.index()  # so that the length of `out` is checked before the first write
        arrays = checked_out(out, planned.names, parts, None)
    if bar is not None:
        counts = [part.count for part in parts]
        bar.reset(None if None in counts else sum(filter(None, counts)))
        context.progress = bar.update
    if len(parts) > 1:
        context.budget.require(sum(part.new_bytes(part.count or 0, arrays) for part in parts))
    columns: Columns = {}
    lengths = []
    for part in parts:
        loaded = part.load({name: arrays[name] for name in arrays.keys() & part.schema}, context)
        lengths.append(len(next(iter(loaded.values()))))
        if part.scalar:
            loaded = {name: column.reshape(()) for name, column in loaded.items()}
        columns |= loaded
    if aligned:
        equal_length(parts, lengths)
    return columns if len(parts) == 1 else {name: columns[name] for name in planned.names}


def _some(planned: Planned, key: Any, out: Any, context: Context, bar: Any) -> Columns:
    source = planned.joined()
    rows = select_rows(key, source.index())
    arrays = {} if out is None else checked_out(out, planned.names, [source], len(rows))
    if bar is not None:
        bar.reset(len(rows) * len(planned.parts))
        context.progress = bar.update
    context.cursors = cursors_for(source, rows)
    columns = take(source, rows, context, arrays)
    if context.cursors:
        context.cursors.finish()
    return columns


def _least_share(rows: Any, convert: Any, out: Any) -> float:
    """How much of the stored bytes the result is sure to hold, for `Settings.share`."""
    rows = slice(None) if rows is None else rows
    endless = isinstance(rows, slice) and rows.start is None and rows.stop is None
    if out is not None or not endless:
        return 0
    # A conversion makes at least one byte out of eight.
    return 1 / abs(rows.step or 1) / (1 if convert is None else 8)


def _progress_bar() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm: pip install tqdm") from error
    return tqdm(unit=" records", unit_scale=True)
