"""From a source's tables to row sources that give the chosen fields, converted and checked."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import RowSource, StoredRows
from fastload._core.schema import Name, label, spell
from fastload._core.source import ByteSource
from fastload._dataset.arguments import by_field, chosen_fields
from fastload._formats.fields import Fields, Group
from fastload._formats.format import disagreement
from fastload._stages.kinds import is_stage, with_stages_across
from fastload._tables.joins import Chain, SideBySide
from fastload._views.padded import require_new_names, split_pads, with_pads


@dataclass(slots=True)
class Opened:
    """A source whose fields are known, and not yet chosen."""

    fields: Fields
    # What to pass as `format=` to read other files the same way.
    format: Any = None
    # As in `Contents`.
    guessed: bool = False
    images: Collection[Name] = ()

    def plan(
        self,
        fields: Any = None,
        convert: Any = None,
        bounds: Any = None,
        settings: Settings | None = None,
    ) -> "Planned":
        names = chosen_fields(self.fields, fields)
        pads, converts = split_pads(by_field("convert", convert, names, self.fields))
        casts = {name: each for name, each in converts.items() if not is_stage(each)}
        limits = by_field("bounds", bounds, names, self.fields)

        def outputs(stored: StoredRows, some: list[Name]) -> Iterator[Output]:
            for name in some:
                field = self.fields[name][1]
                column = stored.columns[field]
                yield Output(name, field, column, casts.get(name), limits.get(name))

        parts = [
            _chained([stored.plan(list(outputs(stored, some))) for stored in group])
            for group, some in self._by_group(names)
        ]
        parts = with_stages_across(parts, converts, settings or Settings())
        if pads:
            parts = [with_pads(part, pads) for part in parts]
            made = [name for part in parts for name in part.schema]
            require_new_names(made)
            names = [name for name in names if name in made] + [k for k in made if k not in names]
        return Planned(parts, names, names in ([fields], [None]))

    def _by_group(self, names: list[Name]) -> Iterable[tuple[Group, list[Name]]]:
        groups: dict[int, tuple[Group, list[Name]]] = {}
        for name in names:
            group = self.fields[name][0]
            groups.setdefault(id(group), (group, []))[1].append(name)
        return groups.values()


@dataclass(slots=True)
class Planned:
    # Columns that are stored apart. They needn't be of one length unless they are read by row.
    parts: list[RowSource]
    names: list[Name]
    # Whether the caller gets one column, and not a dict.
    bare: bool

    def joined(self) -> RowSource:
        """The parts side by side, ready to be read by row."""
        source = self.parts[0] if len(self.parts) == 1 else SideBySide(self.parts, self.names)
        if scalars := [name for table in source.tables() if table.scalar for name in table.schema]:
            raise ValueError(
                f"{label(scalars[0])} has rank 0, so no records; load it whole, or choose fields="
            )
        source.index()
        return source

    def warn_of_losses(self) -> None:
        for part in self.parts:
            for table in part.tables():
                for losses in table.losses:
                    losses.warn()


def _chained(tables: list[RowSource]) -> RowSource:
    if len(tables) == 1:
        return tables[0]
    for table in tables:
        if table.schema != tables[0].schema:
            odd, first = (_first_file(each) for each in (table, tables[0]))
            raise disagreement(odd, spell(table.schema), first, spell(tables[0].schema))
    chain = Chain(tables)
    if all(table.count is not None for table in tables):
        chain.index()
    return chain


def _first_file(rows: RowSource) -> ByteSource:
    return next(iter(rows.files()), ByteSource())
