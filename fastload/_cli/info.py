"""`fastload info`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

from fastload._cli.files import for_each_file, start_of, table_of
from fastload._cli.terminal import BAD_DATA, FINE, counted, explain, say, say_table
from fastload._engine import extent
from fastload._engine.descriptions import Framed, Strided, Unreadable
from fastload._engine.losses import STRICT
from fastload._engine.settings import Settings
from fastload._engine.table import Table
from fastload._formats.detect import describe, format_for
from fastload._io.cache import Cache
from fastload._io.inputs import Input, Seekable

HELP = """\
Name each file's format, and list its records and fields.

It reads headers, so it is quick but misses most damage: use verify for that.
A large file that doesn't state its length is only sampled, and the output says
so, unless an index of it is in the cache.

examples:
  fastload info t10k-images-idx3-ubyte.gz
  fastload info "train-*.tfrecord" --exact --json"""

# Files up to these sizes are read through, which takes about as long as starting Python.
SMALL, SMALL_COMPRESSED = 64 << 20, 4 << 20
SAMPLE_SIZE = 4 << 20
Facts = dict[str, Any]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a path or a glob")
    parser.add_argument("--exact", action="store_true", help="read through rather than sample")
    parser.add_argument("--json", action="store_true", help="print a list, with an object per file")


def run(arguments: Namespace) -> int:
    described: list[Facts] = []

    def work(source: Input) -> int:
        facts = _facts(source, arguments.format, arguments.exact)
        if not arguments.json:
            if described:
                say()
            _say_facts(facts)
        described.append(facts)
        return BAD_DATA if any("error" in field for field in facts["fields"]) else FINE

    status = for_each_file(arguments.files, work)
    for line in json.dumps(described, indent=2).splitlines() if arguments.json else ():
        say(line)
    return status


def _facts(source: Input, format: str | None, exact: bool) -> Facts:
    found, codec, parts = describe(source, format_for(format), "auto", None)
    # A pipe can't be asked again, so it gets the exact answer.
    small = (source.size or 0) <= (SMALL_COMPRESSED if codec else SMALL)
    facts: Facts = {"path": source.path, "bytes": source.size, "format": found.name}
    facts |= {"compression": codec, "records": None, "exact": True, "fields": []}
    for part in parts:
        if isinstance(part, Unreadable):
            facts["fields"].append({"name": part.name, "error": explain(part.error)})
        elif small or exact:
            # Only an index that took long to make is worth a place in the cache.
            table = table_of(part, Settings(cache=None if small else Cache()))
            facts["fields"] += _fields(table, table.index())
        elif isinstance(part, Framed):
            facts |= _of_large_framed(part)
        else:
            facts["fields"] += _of_large_strided(part)
    counts = {field["records"] for field in facts["fields"] if field.get("rank", 0)}
    facts["exact"] = None not in counts
    facts["records"] = counts.pop() if len(counts) == 1 else None
    return facts


def _of_large_strided(part: Strided) -> list[Facts]:
    if part.input.size is not None:
        # Left to itself, the table would read the file to see why its size is wrong.
        extent.measure(part, part.input.size, STRICT)
    table = table_of(part, Settings())
    return _fields(table, table.count)


def _of_large_framed(part: Framed) -> Facts:
    with suppress(_NotCached):
        table = table_of(part, Settings(cache=_ExistingEntries()))
        return {"fields": _fields(table, table.index())}
    start = start_of(part, enough=SAMPLE_SIZE)
    table = table_of(start, Settings())
    facts: Facts = {"fields": _fields(table, None), "sampled_records": table.index()}
    if part.input.size and start.input.size:
        facts["estimated_records"] = table.index() * part.input.size // start.input.size
    return facts


class _NotCached(Exception):
    pass


class _ExistingEntries(Cache):
    """Stops a scan before it starts."""

    def get(self, source: Input, kind: str, build: Callable[[], Iterable[Any]]) -> Seekable:
        def refuse() -> NoReturn:
            raise _NotCached

        return super().get(source, kind, refuse) or refuse()


def _fields(table: Table, count: int | None) -> list[Facts]:
    fields = []
    for name, column in table.columns.items():
        dtype, shape = "bytes" if column.is_bytes else str(column.dtype), column.schema[1]
        rank, records = (0, None) if table.scalar else (1 + len(shape), count)
        fields.append(
            {"name": name, "dtype": dtype, "records": records, "shape": shape, "rank": rank}
        )
    return fields


def _say_facts(facts: Facts) -> None:
    rows = [("format", facts["format"]), ("compression", facts["compression"] or "none")]
    rows += [] if facts["bytes"] is None else [("size", counted(facts["bytes"], "byte"))]
    say(facts["path"])
    say_table([*rows, ("records", _spell_records(facts)), ("fields", "")], "  ")
    say_table([_spell_field(field) for field in facts["fields"]], "    ")
    if "sampled_records" in facts:
        sample = counted(facts["sampled_records"], "record")
        say(f"  This comes from a sample of the first {sample}; --exact reads them all.")


def _spell_records(facts: Facts) -> str:
    if facts["records"] is not None:
        return f"{facts['records']:,}"
    if "estimated_records" in facts:
        return f"about {float(format(facts['estimated_records'], '.2g')):,.0f}"
    if not facts["exact"]:
        return "unknown without unpacking the file; --exact counts them"
    return "differ by field" if any(field.get("rank") for field in facts["fields"]) else "none"


def _spell_field(field: Facts) -> tuple[str, str, str]:
    name = "(array)" if field["name"] is None else field["name"]
    if "error" in field:
        return name, "unreadable", field["error"]
    axes = ["N" if field["records"] is None else str(field["records"])] if field["rank"] else []
    axes += ["*" if length is None else str(length) for length in field["shape"]]
    return name, field["dtype"], f"({', '.join(axes)}{',' * (len(axes) == 1)})"
