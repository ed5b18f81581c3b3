"""From a user's source to tables: looking it up, describing its files, and joining them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._dataset.planning import Group, Opened
from fastload._formats import imagefolder
from fastload._formats.detect import describe, format_for
from fastload._formats.empties import without_blanks, without_odd_empties
from fastload._formats.matching import agree, disagreement, tables_of, warn_if_out_of_step
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._formats.safetensors.files import Catalog
from fastload._formats.stacking import stacked
from fastload._kernels.origin import heed_environment
from fastload._storage.compression import check_choice
from fastload._storage.find import Folder, find_sources
from fastload._storage.local import Allowance
from fastload._storage.remote.find import with_options
from fastload._tables.distant import at_once, for_sources
from fastload._tables.documents import Documents, Grouped
from fastload._tables.fixed import FixedTable
from fastload._tables.framed import VariableTable
from fastload._tables.memory import table_of
from fastload._tables.shards import Description, Fixed, Unreadable, Variable
from fastload._tables.table import Table
from fastload._values.errors import FormatError
from fastload._values.ragged import Ragged

# A source of more files than this keeps none open, which leaves descriptors for the others.
CROWD = 64

# A source whose paths have been looked up: byte sources, a column in memory, or a dict of those.
Resolved = list[ByteSource] | np.ndarray[Any, Any] | Ragged | dict[str, Any]
Wanted = Collection[Name] | None


def resolve(
    source: Any,
    allowance: Allowance | None = None,
    *,
    arrays: bool = False,
    format: Any = None,
    classes: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Resolved:
    """Look up a source's paths and URLs. With `arrays`, it may be columns in memory."""
    heed_environment()
    source = with_options(source, storage_options)
    if not isinstance(source, str | list) and isinstance(source, Mapping):
        if not source or not all(isinstance(name, str) for name in source):
            raise ValueError("a dict of sources needs at least one, and strings for keys")
        if any(isinstance(each, Mapping) for each in source.values()):
            raise ValueError("a dict of sources can't hold another dict")
        formats = format if isinstance(format, Mapping) else dict.fromkeys(source, format)
        return {
            name: resolve(each, allowance, arrays=arrays, format=formats.get(name), classes=classes)
            for name, each in source.items()
        }
    if arrays and isinstance(source, np.ndarray | Ragged):
        return source
    if classes is not None or (isinstance(format, str) and format == imagefolder.NAME):
        return imagefolder.image_folders(source, classes)
    return find_sources(source, allowance)


def first_source(source: Any, format: Any, storage_options: Any) -> "closing[ByteSource]":
    """For the functions that look at one file, which of a pattern is the first match."""
    return closing(all_sources(resolve(source, format=format, storage_options=storage_options))[0])


def formats_of(sources: Mapping[str, Resolved], format: Any) -> dict[str, Any]:
    """The format of each of a dict of sources. One that is given for all leaves out the arrays."""
    if not isinstance(format, Mapping):
        return {name: format if isinstance(each, list) else None for name, each in sources.items()}
    if format.keys() - sources.keys():
        raise ValueError(f"format names {list(format)}, but the sources are {list(sources)}")
    return {name: format.get(name) for name in sources}


def all_sources(source: Resolved) -> list[ByteSource]:
    if isinstance(source, dict):
        return [each for part in source.values() for each in all_sources(part)]
    return source if isinstance(source, list) else []


def open_source(
    source: Resolved,
    format: Any,
    compression: str | None,
    settings: Settings,
    fields: Any = None,
    guess: bool = False,
) -> Opened:
    """`fields` is a hint of what will be read. `guess` allows a schema that may prove wrong."""
    check_choice(compression)
    if isinstance(source, dict):
        return _open_columns(source, format, compression, settings)
    if not isinstance(source, list):
        if settings.stack:
            raise ValueError("stack=True makes a record of each file, and an array is no file")
        if format is not None:
            raise ValueError("an array has no format; to parse its bytes, pass memoryview(array)")
        return Opened({None: ([table_of(source, settings)], None)})
    if isinstance(source[0], Folder) and format in (None, imagefolder.NAME):
        return Opened(_fields_of(imagefolder.folder_tables(source, settings)), imagefolder.NAME)
    return _open_files(source, format, compression, settings, fields, guess)


def _open_files(
    source: list[ByteSource],
    format: Any,
    compression: str | None,
    settings: Settings,
    fields: Any,
    guess: bool,
) -> Opened:
    """The first file's descriptions decide which kind of table they all make."""
    settings = for_sources(settings, source)
    chosen, joins = format_for(format), len(source) > 1 and not settings.stack
    source = without_blanks(source, chosen, compression) if joins else source
    wanted = [fields] if isinstance(fields, str) else fields
    wanted = wanted if wanted is None or isinstance(wanted, Collection) else None
    for each in source if len(source) > CROWD else ():
        if each.inode:
            each.inode.crowded = True
    found, _, descriptions = describe(source[0], chosen, compression, settings.max_bytes)
    if type(descriptions) is Catalog and not settings.stack:
        others = partial(describe, chosen=chosen, compression=compression, limit=settings.max_bytes)
        return Opened(Checkpoint(descriptions, source[1:], others, settings), found.name)
    first = _by_fields(descriptions, wanted)

    def described(k: int) -> Mapping[Any, Any]:
        if not k:
            return first
        own = _by_fields(describe(source[k], chosen, compression, settings.max_bytes)[2], wanted)
        differ = own.keys() != first.keys() and not agree(own, first, wanted)
        if differ or type(own.get(None)) is not type(first.get(None)):
            raise disagreement(source[k], _spell(own), source[0], _spell(first))
        return own

    if settings.stack and not all(isinstance(each, Fixed) for each in first.values()):
        raise ValueError(f"stack=True needs records of a fixed size, which {found.name} lacks")
    if isinstance(first.get(None), Documents):
        corpora = [each[None] for each in at_once(described, source, settings)]
        alike = groupby(corpora, lambda each: each.items.record)
        groups = [Grouped.of([*each], _without_skipping(settings)) for _, each in alike]
        return Opened(_fields_of(groups), format or found.name)
    if None in first:
        table, inferred = _variable_table(
            source, lambda k: described(k)[None], settings, wanted, guess
        )
        return Opened(_fields_of([table]), inferred or format or found.name)
    # Its scan doesn't know how much of a record is wanted.
    settings = settings if fields is None else replace(settings, share=0)
    settings = settings if len(first) == 1 and not settings.stack else _without_skipping(settings)
    files = at_once(described, source, settings)
    files = without_odd_empties(files) if joins else files
    by_name: dict[Name, tuple[Group, Name]] = {}
    for names in first:
        shards = [file[names] for file in files if names in file]
        if len(shards) == len(files):
            tables = tables_of(shards, settings)
            by_name |= _fields_of(stacked(tables, settings) if settings.stack else tables)
    return Opened(by_name, format or found.name)


def _variable_table(
    sources: list[ByteSource],
    shard: Callable[[int], Variable],
    settings: Settings,
    wanted: Wanted = None,
    guess: bool = False,
) -> tuple[VariableTable, Any]:
    """A table with its decoder, and the format if that had to be inferred."""
    table = VariableTable(list(sources), shard, settings)
    infer = table.shard(0).infer
    return table, infer and infer(table, wanted, guess)


def open_description(
    part: Fixed | Variable | Documents, settings: Settings, wanted: Wanted = None
) -> tuple[Any, Opened]:
    """One array of a container, or one file, on its own."""
    table: Table | Grouped
    if isinstance(part, Fixed):
        table = FixedTable([part], settings)
    elif isinstance(part, Documents):
        table = Grouped.of([part], _without_skipping(settings))
    else:
        table = _variable_table([part.source], [part].__getitem__, settings, wanted)[0]
    return table, Opened(_fields_of([table]))


def _fields_of(tables: Group) -> dict[Name, tuple[Group, Name]]:
    return {name: (tables, name) for name in tables[0].columns}


def _open_columns(
    source: dict[str, Resolved], format: Any, compression: str | None, settings: Settings
) -> Opened:
    by_name: dict[Name, tuple[Group, Name]] = {}
    opened = Opened(by_name, {})
    formats = formats_of(source, format)
    skipping = settings.skip
    # Only one field of a source is kept, and perhaps none.
    settings = replace(_without_skipping(settings) if len(source) > 1 else settings, share=0)
    for name, part in source.items():
        try:
            one = open_source(part, formats[name], compression, settings, name)
        except FormatError as error:
            if skipping and not settings.skip:
                error.add_note("A dict of sources never skips: its columns would fall out of step.")
            raise
        if len(one.fields) != 1 and name not in one.fields:
            raise ValueError(
                f"source {name!r} must hold one array, or a field of that name; "
                f"it has {list(one.fields)}"
            )
        by_name[name] = one.fields.get(name) or next(iter(one.fields.values()))
        opened.format[name] = one.format
    warn_if_out_of_step(source, {name: field[0] for name, field in opened.fields.items()})
    opened.format = opened.format if any(opened.format.values()) else None
    return opened


def _without_skipping(settings: Settings) -> Settings:
    """Columns that are stored apart would fall out of step if one of them lost a record."""
    return replace(settings, skip=False)


def readable(descriptions: Sequence[Description], wanted: Wanted) -> Iterator[Fixed | Variable]:
    for each in descriptions:
        if not isinstance(each, Unreadable):
            yield each
        elif wanted is None or each.name in wanted:
            raise each.error


def _by_fields(descriptions: Sequence[Description], wanted: Wanted) -> dict[Any, Fixed | Variable]:
    """Descriptions by the names of their fields, or by None where those aren't known yet."""
    found: dict[Any, Fixed | Variable] = {}
    for each in readable(descriptions, wanted):
        found[frozenset(map(_name, each.record.fields)) if isinstance(each, Fixed) else None] = each
    return found


_name = attrgetter("name")


def _spell(groups: Mapping[Any, Any]) -> str:
    if None in groups:
        return "variable-length records"
    names = [name for names in groups for name in names]
    return "one array" if names == [None] else f"the fields {sorted(names)}"
