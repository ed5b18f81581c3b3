"""`fastload info`."""

import json
import re
from argparse import ArgumentParser, Namespace
from typing import Any

from fastload import files
from fastload._cli.sources import for_each_file
from fastload._cli.terminal import BAD_DATA, FINE, counted, explain, say, say_table, shortened
from fastload._values.errors import printable

HELP = """\
Name each file's format, and list its records and fields, or its tensors.

It reads headers, so it is quick but misses most damage: use verify for that.
A large file that doesn't state its length is only sampled, and the output says
so, unless an index of it is in the cache.

examples:
  fastload info t10k-images-idx3-ubyte.gz
  fastload info "train-*.tfrecord" --exact --json"""

Facts = dict[str, Any]
IMAGE_FIELD = re.compile("image|img|jpe?g", re.IGNORECASE)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a path or a glob")
    parser.add_argument("--exact", action="store_true", help="read through rather than sample")
    parser.add_argument("--json", action="store_true", help="print a list, with an object per file")


def run(arguments: Namespace) -> int:
    described: list[Facts] = []

    def work(file: Any) -> int:
        facts = files.describe(file, format=arguments.format, exact=arguments.exact)
        if any(map(_may_hold_jpegs, facts["fields"])):
            facts["jpeg_decoder"] = files.jpeg_decoder()
        if not arguments.json:
            if described:
                say()
            _say_facts(facts)
        described.append(facts)
        return BAD_DATA if any("error" in field for field in facts["fields"]) else FINE

    status = for_each_file(arguments.files, work, arguments.format)
    if arguments.json:
        for line in json.dumps(described, indent=2).splitlines():
            say(line)
    return status


def _may_hold_jpegs(field: Facts) -> bool:
    return field.get("dtype") == "bytes" and bool(IMAGE_FIELD.search(field["name"] or ""))


def _say_facts(facts: Facts) -> None:
    rows = [("format", facts["format"]), ("compression", facts["compression"] or "none")]
    if facts["bytes"] is not None:
        rows.append(("size", counted(facts["bytes"], "byte")))
    if "classes" in facts:
        rows.append(("classes", _spell_classes(facts["classes"])))
    say(facts["path"])
    if "parameters" in facts:
        rows += [(key, f"{facts[key]:,}") for key in ("shards", "parameters") if key in facts]
        if facts["metadata"]:
            rows.append(("metadata", ""))
        say_table(rows, "  ")
        for key, value in facts["metadata"].items():
            say(f"    {key}: {shortened(value, 203)}")
        say(f"  {counted(len(facts['fields']), 'tensor')}")
    else:
        say_table([*rows, ("records", _spell_records(facts)), ("fields", "")], "  ")
    say_table([_spell_field(field) for field in facts["fields"]], "    ")
    for name, problem in facts.get("unsupported", {}).items():
        say(f"  {name} {problem}.")
    if "jpeg_decoder" in facts:
        say(f"  JPEG decoder: {facts['jpeg_decoder']}")
    if "sampled_records" in facts:
        sample = counted(facts["sampled_records"], "record")
        say(f"  This comes from a sample of the first {sample}; --exact reads them all.")


def _spell_classes(names: list[str]) -> str:
    return f"{len(names):,} ({shortened(printable(', '.join(names[:30])), 60)})"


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
        return name, "unreadable", explain(field["error"])
    axes = []
    if field["rank"]:
        axes.append("N" if field["records"] is None else str(field["records"]))
    axes += ["*" if length is None else str(length) for length in field["shape"]]
    return name, field["dtype"], f"({axes[0]},)" if len(axes) == 1 else f"({', '.join(axes)})"
