"""`load`: a whole source, or some rows of it, into arrays."""

from contextlib import suppress
from typing import Any

from fastload._engine.reader import Reader
from fastload._engine.settings import Settings
from fastload._formats.example import WrongGuess
from fastload._opening import Opened, all_inputs, open_source, resolve
from fastload._values.arrays import select_rows
from fastload._values.errors import LimitError


def load(
    source: Any,
    *,
    format: Any = None,
    fields: Any = None,
    rows: Any = None,
    convert: Any = None,
    bounds: Any = None,
    out: Any = None,
    compression: str | None = "auto",
    on_error: str = "raise",
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Any:
    """Read records into an array, or a dict of them if the format has named fields.

    source: A path, a glob, bytes or a binary file object; a list of those, which are joined; or
        a dict of them, which gives named columns.
    format: A format's name, a `Layout` or an `Example`. By default it is detected.
    fields: One name, to get that column, or a list of names, to get a dict.
    rows: A slice, an integer array or a mask.
    convert: A dtype or a `Convert`, or a dict of them by field.
    bounds: `(low, high)`, inclusive, or a dict of them. A stored value outside is a `CheckError`.
    out: An array or CPU tensor with any strides, or a dict of them, to fill and return.
    compression: "auto", None, "gzip", "zlib", "xz" or "bz2".
    on_error: "skip" leaves out damaged records, with a `DataLossWarning` for each file.
    max_bytes: The largest result allowed. By default, the machine's memory.
    threads: By default, the processors that this process may use. Results don't depend on it.
    progress: Show a bar (needs tqdm).

    >>> fl.save("numbers.npy", np.arange(6).reshape(3, 2))
    >>> fl.load("numbers.npy", rows=[2, 0], convert="float32")
    array([[4., 5.],
           [0., 1.]], dtype=float32)
    """
    settings = Settings.of(threads, on_error, max_bytes)
    settings.share = _least_share(rows, convert, out)
    resolved = resolve(source)
    inputs = all_inputs(resolved)
    plain = fields is rows is convert is bounds is out is None and not progress
    bar = _progress_bar() if progress else None

    def read(opened: Opened) -> Any:
        if not opened.fields and fields is None:
            return {}
        if (
            plain
            and None in opened.fields
            and (array := opened.fields[None][0].verbatim()) is not None
        ):
            return array
        try:
            reader = Reader(opened.fields, settings, fields, convert, bounds)
        except ValueError:
            if opened.guessed and not isinstance(opened.format, str):
                raise WrongGuess from None
            raise
        if out is not None and not any(table.streams() for table in reader.tables):
            for table in reader.tables:
                table.index()  # so that the length of `out` is checked before the first write
        chosen = None if rows is None else select_rows(rows, reader.index())
        if bar is not None:
            counts = [table.count if chosen is None else len(chosen) for table in reader.tables]
            bar.reset(None if None in counts else sum(filter(None, counts)))
        sinks = reader.read_once(chosen, out)
        if isinstance(resolved, dict):
            reader.require_equal([sink.count for sink in sinks])
        result = reader.finish(sinks, out)
        reader.warn_of_losses()
        return result

    try:
        settings.progress = None if bar is None else bar.update
        # A wrong guess means a second read, which a pipe doesn't allow.
        guess = rows is None and out is None and not settings.skip
        if guess and all(each.repeatable for each in inputs):
            with suppress(WrongGuess):
                return read(open_source(resolved, format, compression, settings, fields, True))
        return read(open_source(resolved, format, compression, settings, fields))
    except MemoryError:
        problem = "it needs more memory than this process can have. Use rows= or fastload.open."
        raise inputs[0].error(problem, kind=LimitError) from None
    finally:
        for each in inputs:
            each.close()
        if bar is not None:
            bar.close()


def _least_share(rows: Any, convert: Any, out: Any) -> float:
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
