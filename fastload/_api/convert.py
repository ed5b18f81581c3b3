"""Writing the records of some files in another format, in bounded memory."""

import os
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from fastload._api.save import save
from fastload._batching.sequential import read_in_order
from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._dataset.opening import Resolved, all_sources, open_source, resolve
from fastload._dataset.planning import Planned
from fastload._formats.detect import files_of, format_to_write
from fastload._formats.format import Batch, Format
from fastload._formats.registry import FORMATS
from fastload._values import types

BATCH_SIZE = 4 << 20


def convert(
    source: types.Source,
    path: types.Path,
    *,
    format: types.Formats = None,
    to: str | None = None,
    fields: list[str] | None = None,
    on_error: types.OnError = "raise",
    progress: Callable[[float], object] | None = None,
    storage_options: types.StorageOptions = None,
    fill: types.Fills = None,
) -> tuple[str, list[int | None]]:
    """Write a source's records to `path`. Return its format, and the length of each stored array.

    Parameters
    ----------
    source, format, fields, on_error, storage_options, fill
        As for `load`.
    path
        As for `save`.
    to
        The format to write, if the name doesn't tell.
    progress
        Hears what share has been written.

    Examples
    --------
    >>> fl.save("base.fvecs", np.ones((3, 2)))
    >>> fl.files.convert("base.fvecs", "base.npy.gz")
    ('npy', [3])
    """
    target = _target(os.fsdecode(path), to)
    settings = Settings.of(None, on_error)
    settings.fill = Fill(fill)
    resolved = resolve(
        source, format=format, storage_options=storage_options, damage=settings.damage
    )
    try:
        if not (fields or format) and _copies_payloads(resolved, target):
            format = target.undecoded
        opened = open_source(resolved, format, "auto", settings, fields)
        if not opened.fields:
            raise ValueError("the source has no fields to write")
        planned = opened.plan(fields)
        lengths = [part.index() for part in planned.parts]
        scalars = [part.scalar for part in planned.parts]
        aligned = len(set(lengths)) == 1 and not any(scalars)
        _require_fit(planned, aligned, target)
        save(path, _batches(planned, aligned, target, progress), format=target.name)
    finally:
        for each in all_sources(resolved):
            each.close()
    planned.warn_of_losses()
    return target.name, [None if scalar else n for n, scalar in zip(lengths, scalars, strict=True)]


def _target(path: str, to: str | None) -> Format:
    target = format_to_write(path, to)
    if not target or not target.write:
        writable = "|".join(name for name, each in FORMATS.items() if each.write)
        raise ValueError(f"the name {path} tells no writable format; give one with to={writable}")
    return target


def _copies_payloads(source: Resolved, target: Format) -> bool:
    """Decoding and encoding would turn absent features into empty ones, and drop unknown fields."""
    if not target.undecoded or not isinstance(source, list):
        return False
    return all(
        each.repeatable and files_of([each], None).format.undecoded == target.undecoded
        for each in source
    )


def _require_fit(planned: Planned, aligned: bool, target: Format) -> None:
    names = ", ".join(map(str, planned.names))
    if len(planned.names) > 1 and not target.has_fields:
        raise ValueError(f"{target.name} holds one array; choose one of {names} with fields=")
    if len(planned.parts) > 1 and not aligned and not target.holds_any_arrays:
        raise ValueError(
            f"{names} differ in length, which {target.name} can't hold; choose with fields="
        )
    unnamed = planned.names == [None] and not planned.parts[0].schema[None].is_bytes
    if unnamed and target.has_fields and target.name != "npz":
        raise ValueError(f"{target.name} holds named fields; name the array with a dict of sources")


def _batches(
    planned: Planned, aligned: bool, target: Format, progress: Callable[[float], object] | None
) -> Iterator[Any]:
    parts, names = planned.parts, planned.names
    sizes = [part.record_size() for part in parts]
    # Aligned fields advance together. Otherwise each gets its own share of a batch.
    costs = [sum(sizes) if aligned else len(sizes) * size for size in sizes]
    steps = [max(1, BATCH_SIZE // max(1, cost)) for cost in costs]
    total = max(-(-part.index() // step) for part, step in zip(parts, steps, strict=True))
    batch: Batch = {}
    for number, pieces in enumerate(zip_longest(*map(_pieces, parts, steps), fillvalue={})):
        # Every batch needs every field, so one that has run out is there with no records.
        batch = {name: _emptied(column) for name, column in batch.items()}
        batch |= {name: column for piece in pieces for name, column in piece.items()}
        bare = None in batch or not target.has_fields
        yield batch[names[0]] if bare else {name: batch[name] for name in names}
        if progress:
            progress((number + 1) / max(1, total))


def _pieces(part: RowSource, step: int) -> Iterator[Batch]:
    scalar = part.scalar
    for piece in read_in_order(part, step):
        yield {name: column.reshape(()) for name, column in piece.items()} if scalar else piece


def _emptied(column: Any) -> Any:
    return (np.atleast_1d(column) if isinstance(column, np.ndarray) else column)[:0]
