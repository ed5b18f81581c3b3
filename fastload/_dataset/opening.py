"""From a user's source to the row sources of its fields: looking it up, and asking its format."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fastload._core.damage import DamagePolicy
from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._dataset.base import BaseDataset
from fastload._dataset.members import ReadyRows, Records, holds_records, place_side_by_side
from fastload._dataset.planning import Opened
from fastload._formats.arrow.frames import frame_contents, is_frame
from fastload._formats.detect import files_of, format_for
from fastload._formats.empties import without_blanks
from fastload._formats.fields import Fields, Group, Wanted, fields_of
from fastload._formats.files import lists_files
from fastload._formats.format import OpenRequest
from fastload._formats.lookup import look_up
from fastload._kernels.origin import reload_read_hints
from fastload._storage.cache.cache import Cache
from fastload._storage.compression import check_choice
from fastload._storage.local import Allowance
from fastload._storage.remote.find import with_options
from fastload._tables.memory import table_of
from fastload._values.errors import FormatError
from fastload._values.exact import exact_array
from fastload._values.ragged import Ragged
from fastload._values.tensors import array_of, is_on_accelerator

# A source of more files than this keeps none open, which leaves descriptors for the others.
MANY_FILES = 64

# A source whose paths have been looked up: byte sources, records, or a dict of those.
Resolved = list[ByteSource] | np.ndarray[Any, Any] | Ragged | Records | dict[str, Any]


def resolve(
    source: Any,
    allowance: Allowance | None = None,
    *,
    arrays: bool = False,
    format: Any = None,
    classes: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    stack: bool = False,
    damage: DamagePolicy = DamagePolicy.RAISE,
    problems: list[FormatError] | None = None,
) -> Resolved:
    """Look up a source's paths and URLs. With `arrays`, it may hold its records itself.

    A missing or stale shard counts as damage. With `problems`, it is only put there.
    """
    reload_read_hints()
    if is_frame(source):
        return cast(Resolved, source)
    source = with_options(source, storage_options)
    if not isinstance(source, str | list) and isinstance(source, Mapping):
        if not source or not all(isinstance(name, str) for name in source):
            raise ValueError("a dict of sources needs at least one, and strings for keys")
        if any(isinstance(each, Mapping) for each in source.values()):
            raise ValueError("a dict of sources can't hold another dict")
        formats = format if isinstance(format, Mapping) else dict.fromkeys(source, format)
        return {
            name: resolve(
                each,
                allowance,
                arrays=arrays,
                format=formats.get(name),
                classes=classes,
                stack=stack,
                damage=_for_columns(damage, source),
                problems=problems,
            )
            for name, each in source.items()
        }
    if arrays and holds_records(source) and not lists_files(source, format):
        return _in_memory(source)
    return look_up(
        source,
        format,
        classes=classes,
        stack=stack,
        damage=damage,
        problems=problems,
        allowance=allowance,
    )


def _in_memory(source: Any) -> Resolved:
    if isinstance(source, Ragged):
        return source
    if isinstance(source, np.ndarray):
        return exact_array(source)
    if hasattr(source, "detach") and not is_on_accelerator(source):
        return array_of(source)
    return Records(source._lasting() if isinstance(source, BaseDataset) else source)


def first_source(source: Any, format: Any, storage_options: Any) -> "closing[ByteSource]":
    """For the functions that look at one file, which of a pattern is the first match."""
    resolved = resolve(source, format=format, storage_options=storage_options, problems=[])
    return closing(all_sources(resolved)[0])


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
    paired: bool = True,
) -> Opened:
    """`fields` is a hint of what will be read. `guess` allows a schema that may prove wrong.

    With `paired`, the columns of a dict must agree file by file.
    """
    check_choice(compression)
    if isinstance(source, dict):
        opened = _open_columns(source, format, compression, settings)
        if paired and not settings.stack:
            _require_pairs(source, opened.fields)
        return opened
    if isinstance(source, list):
        return _open_files(
            source, format, compression, OpenRequest(settings, _wanted(fields), guess)
        )
    if is_frame(source):
        if format is not None or settings.stack:
            raise ValueError(
                "a table in memory is no file, so it has no format and can't be stacked"
            )
        found = frame_contents(source, OpenRequest(settings, _wanted(fields)))
        return Opened(found.fields, images=found.images)
    if settings.stack:
        raise ValueError("stack=True makes a record of each file, and an array is no file")
    if format is not None:
        raise ValueError("an array has no format; to parse its bytes, pass memoryview(array)")
    rows = ReadyRows(source.source) if isinstance(source, Records) else table_of(source, settings)
    return Opened(fields_of([rows]))


def _wanted(fields: Any) -> Wanted:
    """What is neither a name nor a collection of them is refused later, by `Opened.plan`."""
    if isinstance(fields, str):
        return [fields]
    return fields if isinstance(fields, Collection) else None


def _open_files(
    sources: list[ByteSource], format: Any, compression: str | None, request: OpenRequest
) -> Opened:
    settings = request.settings = _with_cache(request.settings, sources)
    chosen = format_for(format)
    if len(sources) > 1 and not settings.stack:
        sources = without_blanks(sources, chosen, compression)
    if len(sources) > MANY_FILES:
        for each in sources:
            if each.inode:
                each.inode.never_kept_open = True
    files = files_of(sources, chosen, compression, settings)
    name, reader = files.format.name, files.format.reader
    if settings.stack and not reader.stacks:
        raise ValueError(f"stack=True needs records of a fixed size, which {name} lacks")
    files.format.check_fill(settings.fill)
    found = reader.open(files, request)
    return Opened(found.fields, found.inferred or format or name, found.guessed, found.images)


def _with_cache(settings: Settings, sources: list[ByteSource]) -> Settings:
    """Remote files get a cache even in `load`, since scanning one again means fetching it again."""
    if max([each.in_flight for each in sources]) == 1:
        return settings
    cache = settings.cache or Cache()
    for each in sources:
        each.use_cache(cache)
    return replace(settings, cache=cache)


def _open_columns(
    source: dict[str, Resolved], format: Any, compression: str | None, settings: Settings
) -> Opened:
    formats = formats_of(source, format)
    damage = _for_columns(settings.damage, source)
    # Only one field of each source is kept, so no share of its bytes is sure to be.
    own = replace(settings, damage=damage, share=0)
    fields: dict[Name, tuple[Group, Name]] = {}
    for name, part in source.items():
        try:
            one = open_source(part, formats[name], compression, own, name)
        except FormatError as error:
            if damage is not settings.damage:
                error.add_note("A dict of sources never skips: its columns would fall out of step.")
            raise
        if len(one.fields) != 1 and name not in one.fields:
            raise ValueError(
                f"source {name!r} must hold one array, or a field of that name; "
                f"it has {list(one.fields)}"
            )
        fields[name] = one.fields.get(name) or next(iter(one.fields.values()))
        formats[name] = one.format
    place_side_by_side([(group[0], field) for group, field in fields.values()])
    return Opened(fields, formats if any(formats.values()) else None)


def _for_columns(damage: DamagePolicy, sources: Collection[str]) -> DamagePolicy:
    """Columns would fall out of step if one of them lost a record."""
    return damage if len(sources) == 1 else DamagePolicy.RAISE


def _require_pairs(sources: Mapping[str, Resolved], fields: Fields) -> None:
    """Columns with as many files as each other are meant to pair up, file by file."""
    firsts: dict[int, str] = {}
    for name, files in sources.items():
        if not isinstance(files, list) or len(files) < 2:
            continue
        first = firsts.setdefault(len(files), name)
        if first == name:
            continue
        own, other = _filled_files(fields[name][0]), _filled_files(fields[first][0])
        if sum(count for _, count in own) != sum(count for _, count in other):
            continue  # That is refused later, with both totals.
        for (file, count), (partner, expected) in zip(own, other, strict=True):
            if count != expected:
                raise file.error(
                    f"this file of {name!r} has {count:,} records, but "
                    f"{partner.path or 'its partner'} of {first!r} has {expected:,}. The totals "
                    "agree, so the files probably sort differently: list them in matching order. "
                    "If the columns were only cut at different places, load one of them first; "
                    "open takes an array in place of its files."
                )


def _filled_files(group: Group) -> list[tuple[ByteSource, int]]:
    """The files that have records, each with their number."""
    found: list[tuple[ByteSource, int]] = []
    for rows in group:
        count = rows.index()
        # Documents are counted by the table that indexes them, which comes after their items.
        tables = [table for table in rows.tables() if table.index() == count]
        if tables:
            found += zip(tables[-1].sources, np.diff(tables[-1].edges()).tolist(), strict=False)
    return [(file, count) for file, count in found if count]
