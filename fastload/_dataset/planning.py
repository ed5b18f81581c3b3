"""From a source's tables to row sources that give the chosen fields, converted and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._core.schema import Name, label, spell
from fastload._dataset.arguments import by_field, chosen_fields
from fastload._formats.matching import disagreement
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._stages.image.stage import rendered
from fastload._tables.documents import Grouped
from fastload._tables.files import FolderRows
from fastload._tables.joins import Beside, Chain
from fastload._tables.memory import RaggedRows
from fastload._tables.table import Table
from fastload._values.image import Image

# Tables that hold the same fields, end to end. There are several if files store them differently.
Group = Sequence[Table | RaggedRows | Grouped | FolderRows]


@dataclass(slots=True)
class Opened:
    """Each field of a source, with its tables and its name in them."""

    fields: dict[Name, tuple[Group, Name]] | Checkpoint
    # What to pass as `format=` to read other files the same way.
    format: Any = None

    def plan(
        self,
        fields: Any = None,
        convert: Any = None,
        bounds: Any = None,
        settings: Settings | None = None,
    ) -> "Planned":
        names = chosen_fields(self.fields, fields)
        converts = by_field("convert", convert, names, self.fields)
        images = {name: each for name, each in converts.items() if isinstance(each, Image)}
        converts = {name: each for name, each in converts.items() if name not in images}
        limits = by_field("bounds", bounds, names, self.fields)
        chosen: dict[int, list[Name]] = {}
        for name in names:
            chosen.setdefault(id(self.fields[name][0]), []).append(name)
        parts = []
        for some in chosen.values():
            tables: list[RowSource] = []
            for table in self.fields[some[0]][0]:
                outputs = []
                for name in some:
                    field = self.fields[name][1]
                    column = table.columns[field]
                    outputs.append(
                        Output(name, field, column, converts.get(name), limits.get(name))
                    )
                tables.append(table.plan(outputs))
            parts.append(tables[0] if len(tables) == 1 else _chained(tables))
            if images and (own := {name: images[name] for name in some if name in images}):
                parts[-1] = rendered(parts[-1], own, settings or Settings())
        return Planned(parts, names, isinstance(fields, str) or names == [None])


@dataclass(slots=True)
class Planned:
    # Columns that are stored apart. They needn't be of one length unless they are read by row.
    parts: list[RowSource]
    names: list[Name]
    # Whether the caller gets one column, and not a dict.
    bare: bool

    def joined(self) -> RowSource:
        """The parts side by side, ready to be read by row."""
        source = self.parts[0] if len(self.parts) == 1 else Beside(self.parts, self.names)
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
    for table in tables:
        if table.schema != tables[0].schema:
            odd, first = (each.tables()[0].sources[0] for each in (table, tables[0]))
            raise disagreement(odd, spell(table.schema), first, spell(tables[0].schema))
    chain = Chain(tables)
    if all(table.count is not None for table in tables):
        chain.index()
    return chain
