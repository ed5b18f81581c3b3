"""From a user's source to the tables that the engine reads."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastload._engine.descriptions import Description, Framed, Name, Strided, Unreadable
from fastload._engine.framed import FramedTable
from fastload._engine.memory import table_of
from fastload._engine.reader import Fields
from fastload._engine.settings import Settings
from fastload._engine.strided import StridedTable
from fastload._engine.table import Table, disagreement
from fastload._formats.detect import describe, format_for
from fastload._formats.inference import infer
from fastload._io.compression import check_choice
from fastload._io.files import CROWD
from fastload._io.inputs import Input
from fastload._io.sources import inputs_of
from fastload._values.errors import FormatError
from fastload._values.ragged import Ragged

# A source whose paths have been looked up: inputs, a column in memory, or a dict of those.
Resolved = list[Input] | np.ndarray[Any, Any] | Ragged | dict[str, Any]


def resolve(source: Any, *, arrays: bool = False) -> Resolved:
    if isinstance(source, Mapping):
        if not source or not all(isinstance(name, str) for name in source):
            raise ValueError("a dict of sources needs at least one, and strings for keys")
        if any(isinstance(each, Mapping) for each in source.values()):
            raise ValueError("a dict of sources can't hold another dict")
        return {name: resolve(each, arrays=arrays) for name, each in source.items()}
    if arrays and isinstance(source, np.ndarray | Ragged):
        return source
    return inputs_of(source)


def all_inputs(source: Resolved) -> list[Input]:
    if isinstance(source, dict):
        return [each for part in source.values() for each in all_inputs(part)]
    return source if isinstance(source, list) else []


@dataclass(slots=True)
class Opened:
    fields: Fields
    # What to pass as `format=` to read other files the same way.
    format: Any = None
    guessed: bool = False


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
        if format is not None:
            raise ValueError("an array has no format; to parse its bytes, pass memoryview(array)")
        return Opened({None: (table_of(source, settings), None)})

    chosen, opened, wanted = format_for(format), Opened({}, format), _wanted(fields)
    groups: dict[Any, list[Strided | Framed]] = {}
    for k, each in enumerate(source):
        each.crowded = len(source) > CROWD
        found, _, descriptions = describe(each, chosen, compression, settings.max_bytes)
        named = {_names(shard): shard for shard in _readable(descriptions, wanted)}
        if k == 0:
            opened.format, groups = format or found.name, {names: [] for names in named}
        if named.keys() != groups.keys():
            raise disagreement(each, _spell(named), source[0], _spell(groups))
        for names, description in named.items():
            groups[names].append(description)

    if len(groups) > 1:
        settings = _without_skipping(settings)
    for shards in groups.values():
        table: Table
        if framed := [shard for shard in shards if isinstance(shard, Framed)]:
            table = FramedTable(framed, settings)
            if framed[0].decoder is None:
                opened.format = infer(table, wanted, guess) or "tfrecord-raw"
                opened.guessed = guess
        else:
            # Its scan doesn't know how much of a record is wanted.
            own = settings if fields is None else replace(settings, share=0)
            table = StridedTable([s for s in shards if isinstance(s, Strided)], own)
        opened.fields.update({name: (table, name) for name in table.columns})
    return opened


def _open_columns(
    source: dict[str, Resolved], format: Any, compression: str | None, settings: Settings
) -> Opened:
    opened = Opened({}, {})
    if isinstance(format, Mapping) and format.keys() - source.keys():
        raise ValueError(f"format names {list(format)}, but the sources are {list(source)}")
    skipping = settings.skip
    # Only one field of a source is kept, and perhaps none.
    settings = replace(_without_skipping(settings) if len(source) > 1 else settings, share=0)
    for name, part in source.items():
        own_format = format if isinstance(part, list) else None
        own_format = format.get(name) if isinstance(format, Mapping) else own_format
        try:
            one = open_source(part, own_format, compression, settings, name)
        except FormatError as error:
            if skipping and not settings.skip:
                error.add_note("A dict of sources never skips: its columns would fall out of step.")
            raise
        if len(one.fields) != 1 and name not in one.fields:
            raise ValueError(
                f"source {name!r} must hold one array, or a field of that name; "
                f"it has {list(one.fields)}"
            )
        opened.fields[name] = one.fields.get(name) or next(iter(one.fields.values()))
        opened.format[name] = one.format
    opened.format = opened.format if any(opened.format.values()) else None
    return opened


def _without_skipping(settings: Settings) -> Settings:
    """Columns that are stored apart would fall out of step if one of them lost a record."""
    return replace(settings, skip=False)


def _wanted(fields: Any) -> Collection[Name] | None:
    if isinstance(fields, str):
        return [fields]
    return fields if isinstance(fields, Collection) else None


def _readable(
    descriptions: list[Description], wanted: Collection[Name] | None
) -> Iterator[Strided | Framed]:
    for each in descriptions:
        if not isinstance(each, Unreadable):
            yield each
        elif wanted is None or each.name in wanted:
            raise each.error


def _names(description: Strided | Framed) -> frozenset[Name] | None:
    if isinstance(description, Framed):
        return None
    return frozenset([field.name for field in description.record.fields])


def _spell(groups: Mapping[Any, Any]) -> str:
    if None in groups:
        return "variable-length records"
    names = [name for names in groups for name in names]
    return "one array" if names == [None] else f"the fields {sorted(names)}"
