"""Looking at one file without loading it."""

from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from math import prod
from typing import Any, NoReturn

from fastload._api.head import start_of
from fastload._core.damage import STRICT
from fastload._core.options import Settings
from fastload._core.source import ByteSource, Seekable
from fastload._dataset.opening import first_source, open_description, open_source
from fastload._dataset.planning import Opened
from fastload._formats import FORMATS as KNOWN
from fastload._formats import detect
from fastload._formats.empties import without_blanks
from fastload._formats.safetensors.files import Catalog
from fastload._formats.safetensors.header import CODES
from fastload._storage.cache.cache import Cache
from fastload._storage.find import Folder, find_sources
from fastload._storage.remote.find import with_options
from fastload._storage.remote.source import Remote
from fastload._tables import measuring as extent
from fastload._tables.documents import Documents
from fastload._tables.files import FolderRows
from fastload._tables.shards import Fixed, Unreadable, Variable
from fastload._tables.table import Table
from fastload._values import types

# Each format's name, and whether `save` can write it.
FORMATS = {name: each.write is not None for name, each in KNOWN.items()}
# Files up to these sizes are read through, which takes about as long as starting Python.
SMALL, SMALL_COMPRESSED = 64 << 20, 4 << 20
SAMPLE_SIZE = 4 << 20
Facts = dict[str, Any]


def find(pattern: types.Path, *, storage_options: types.StorageOptions = None) -> list[str]:
    """The files that a source names, in the order in which `load` joins them.

    Parameters
    ----------
    pattern
        A path or a pattern.
    storage_options
        As for `load`.

    Examples
    --------
    >>> fl.save("part-10.npy", [1]), fl.save("part-2.npy", [2])
    (None, None)
    >>> fl.files.find("part-*.npy")
    ['part-2.npy', 'part-10.npy']
    """
    found = without_blanks(find_sources(with_options(pattern, storage_options)))
    return [each.url if isinstance(each, Remote) else str(each.path) for each in found]


def describe(
    file: types.OneSource,
    *,
    format: types.OneFormat = None,
    exact: bool = False,
    storage_options: types.StorageOptions = None,
) -> Facts:
    """A file's format, records and fields, as `fastload info --json` gives them.

    Parameters
    ----------
    file
        A path, bytes or a binary file object. Of a pattern, the first match.
    format, storage_options
        As for `load`.
    exact
        Whether to read through a large file that doesn't state its length, rather than sample it.

    Examples
    --------
    >>> fl.save("numbers.npy", np.arange(6))
    >>> fl.files.describe("numbers.npy")["records"]
    6
    """
    with first_source(file, format, storage_options) as source:
        if isinstance(source, Folder):
            return _of_folder(open_source([source], format, "auto", Settings()), source.path)
        return _facts(source, format, exact)


def _of_folder(opened: Opened, path: str) -> Facts:
    table = opened.fields["image"][0][0]
    assert isinstance(table, FolderRows)
    facts: Facts = {"path": path, "bytes": None, "format": opened.format, "compression": None}
    facts |= {"records": table.count, "exact": True, "fields": _fields(table, table.count)}
    return facts | {"classes": table.classes}


def _facts(source: ByteSource, format: types.OneFormat, exact: bool) -> Facts:
    found, codec, parts = detect.describe(source, detect.format_for(format), "auto", None)
    # A pipe can't be asked again, so it gets the exact answer.
    small = (source.size or 0) <= (SMALL_COMPRESSED if codec else SMALL)
    facts: Facts = {"path": source.path, "bytes": source.size, "format": found.name}
    facts |= {"compression": codec, "records": None, "exact": True, "fields": []}
    if isinstance(parts, Catalog):
        facts, parts = facts | _of_checkpoint(parts), []
    for part in parts:
        if isinstance(part, Unreadable):
            facts["fields"].append({"name": part.name, "error": str(part.error)})
        elif small or exact or isinstance(part, Documents):
            # Only an index that took long to make is worth a place in the cache.
            table = open_description(part, Settings(cache=None if small else Cache()))[0]
            facts["fields"] += _fields(table, table.index())
        elif isinstance(part, Variable):
            facts |= _of_large_variable(part)
        else:
            facts["fields"] += _of_large_fixed(part)
    counts = {field["records"] for field in facts["fields"] if field.get("rank", 0)}
    facts["exact"] = None not in counts
    facts["records"] = counts.pop() if len(counts) == 1 else None
    return facts


def _of_checkpoint(catalog: Catalog) -> Facts:
    fields, metadata, parameters = [], dict[str, str](), 0
    with closing(catalog):
        for file, names in catalog.by_file(catalog.names):
            metadata |= file.header.metadata
            for name in names:
                code, shape = file.header.codes[k := file.numbers[name]], file.header.shapes[k]
                field: Facts = {"name": name, "dtype": CODES[code][1] or code}
                field |= {"records": shape[0] if shape else None, "shape": shape[1:]}
                fields.append(field | {"rank": len(shape)})
                parameters += prod(shape)
    size = sum(file.source.size for file in catalog.files.values())
    facts = {"fields": fields, "parameters": parameters, "metadata": metadata}
    return facts if "" in catalog.files else facts | {"shards": len(catalog.files), "bytes": size}


def _of_large_fixed(part: Fixed) -> list[Facts]:
    if part.source.size is not None:
        # Left to itself, the table would read the file to see why its size is wrong.
        extent.measure(part, part.source.size, STRICT)
    table = open_description(part, Settings())[0]
    return _fields(table, table.count)


def _of_large_variable(part: Variable) -> Facts:
    with suppress(_NotCached):
        table = open_description(part, Settings(cache=_ExistingEntries()))[0]
        return {"fields": _fields(table, table.index())}
    start = start_of(part, enough=SAMPLE_SIZE)
    table = open_description(start, Settings())[0]
    facts: Facts = {"fields": _fields(table, None), "sampled_records": table.index()}
    if part.source.size and start.source.size:
        facts["estimated_records"] = table.index() * part.source.size // start.source.size
    return facts


class _NotCached(Exception):
    pass


class _ExistingEntries(Cache):
    """Stops a scan before it starts."""

    def get(
        self,
        source: ByteSource,
        kind: str,
        build: Callable[[], Iterable[Any]],
        size: int | None = None,
    ) -> Seekable:
        def refuse() -> NoReturn:
            raise _NotCached

        return super().get(source, kind, refuse) or refuse()


def _fields(table: Table | FolderRows, count: int | None) -> list[Facts]:
    fields = []
    for name, column in table.columns.items():
        dtype, shape = "bytes" if column.is_bytes else str(column.dtype), column.schema[1]
        rank, records = (0, None) if table.scalar else (1 + len(shape), count)
        fields.append(
            {"name": name, "dtype": dtype, "records": records, "shape": shape, "rank": rank}
        )
    return fields
