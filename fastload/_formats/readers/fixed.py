"""The reader of formats whose records have one size. A file may hold several arrays of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from fastload._core.damage import STRICT, DamagePolicy
from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._formats.fields import (
    Contents,
    Facts,
    Fields,
    Findings,
    Group,
    Progress,
    Wanted,
    field_facts,
    fields_of,
    problems_of,
    share_of,
    side_by_side,
)
from fastload._formats.format import Files, OpenRequest, Reader, disagreement
from fastload._formats.readers.joining import Arrays, tables_of, without_odd_empties
from fastload._formats.readers.sizes import is_small
from fastload._formats.readers.stacking import stacked
from fastload._storage.cache.cache import Cache
from fastload._storage.derived import Region
from fastload._storage.memory import Memory
from fastload._storage.probe import Probe
from fastload._tables import measuring
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import FixedShard, Unreadable
from fastload._values.errors import FormatError

Parts = Sequence[FixedShard | Unreadable]

_name = attrgetter("name")


class FixedReader(Reader):
    """`parse` reads a file's header, and says where each of its arrays is."""

    stacks = True

    def __init__(self, parse: Callable[[Probe], Parts]) -> None:
        self.parse = parse

    def open(self, files: Files, request: OpenRequest) -> Contents:
        """Files in different formats can be joined, as long as they hold the same fields."""
        settings, wanted = request.settings, request.wanted

        def arrays_in(number: int) -> Arrays:
            file = files.identified(number)
            if not isinstance(reader := file.format.reader, FixedReader):
                raise files.stranger(number, file.format)
            return _by_names(file.read(reader.parse), wanted)

        found = files.each(arrays_in)
        first = found[0]
        for source, own in zip(files.sources, found, strict=True):
            if own.keys() != first.keys() and not _both_have(own, first, wanted):
                raise disagreement(source, _spell(own), files.sources[0], _spell(first))
        if len(found) > 1 and not settings.stack:
            found = without_odd_empties(found)
        if wanted is not None:
            settings = replace(settings, share=0)  # A scan can't tell how much of a record is kept.
        if len(first) > 1 or settings.stack:
            # Arrays that are stored apart would fall out of step if one of them lost a record.
            settings = replace(settings, damage=DamagePolicy.RAISE)

        fields: dict[Name, tuple[Group, Name]] = {}
        for names in first:
            shards = [arrays[names] for arrays in found if names in arrays]
            if len(shards) == len(found):
                tables = tables_of(shards, settings)
                fields |= fields_of(stacked(tables, settings) if settings.stack else tables)
        return Contents(fields)

    def head(self, file: Files, count: int, request: OpenRequest) -> Fields:
        fields: dict[Name, tuple[Group, Name]] = {}
        for part in _by_names(file.header(0, self.parse), request.wanted).values():
            table = FixedTable([part], Settings())
            if table.streams():
                table = FixedTable([_start_of(part, count)], Settings())
            fields |= fields_of([table])
        return fields

    def verify(self, file: Files, progress: Progress) -> Findings:
        """Each array is checked alone, so that one's damage doesn't hide another's."""
        parts = file.header(0, self.parse)
        return side_by_side(
            [_verify(part, share_of(progress, k, len(parts))) for k, part in enumerate(parts)]
        )

    def describe(self, file: Files, exact: bool) -> Facts:
        parts, small = file.header(0, self.parse), is_small(file)
        fields: list[Facts] = []
        for part in parts:
            if isinstance(part, Unreadable):
                fields.append({"name": part.name, "error": str(part.error)})
            elif small or exact:
                table = FixedTable([part], Settings(cache=None if small else Cache()))
                fields += field_facts(table, table.index())
            else:
                if part.source.size is not None:
                    # Left to itself, the table would read the file to see why its size is wrong.
                    measuring.measure(part, part.source.size, STRICT)
                table = FixedTable([part], Settings())
                fields += field_facts(table, table.count)
        return {"fields": fields}

    def record_offsets(self, probe: Probe) -> list[int]:
        return [
            part.offset + (part.source.start if isinstance(part.source, Region) else 0)
            for part in self.parse(probe)
            if isinstance(part, FixedShard)
        ]


def _by_names(parts: Parts, wanted: Wanted) -> Arrays:
    arrays: Arrays = {}
    for part in parts:
        if not isinstance(part, Unreadable):
            arrays[frozenset(map(_name, part.record.fields))] = part
        elif wanted is None or part.name in wanted:
            raise part.error
    return arrays


def _both_have(own: Arrays, first: Arrays, wanted: Wanted) -> bool:
    if not wanted:
        return False
    return set(wanted) <= set().union(*(own.keys() & first.keys()))


def _spell(arrays: Arrays) -> str:
    names = [name for names in arrays for name in names]
    return "one array" if names == [None] else f"the fields {sorted(map(str, names))}"


def _verify(part: FixedShard | Unreadable, progress: Progress) -> Findings:
    if isinstance(part, Unreadable):
        return Findings(0, [part.error])
    try:
        table = FixedTable([part], Settings(damage=DamagePolicy.VERIFY, progress=progress))
        return Findings(table.index(), problems_of(table.losses[0], part.source))
    except FormatError as error:
        return Findings(0, [error])


def _start_of(part: FixedShard, count: int) -> FixedShard:
    """A stream's first records, as a file of their own in memory."""
    data, size = bytearray(), count * part.record.size
    for _, records, _ in measuring.cut(part, STRICT, False):
        data += records[: size - len(data)]
        if len(data) == size:
            break
    return replace(part, source=Memory(bytes(data), part.source.path), offset=0, count=None)
