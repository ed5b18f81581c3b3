"""`fastload convert`."""

import os
import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from fastload import files
from fastload._cli.sources import field_names, named_by
from fastload._cli.terminal import FINE, UsageError, complain, counted, explain, say
from fastload._values.progress import Bar

HELP = """\
Write the records of one or more files in another format.

Sources are joined in order; NAME=FILE makes a file a named field instead. DST's
name gives the format and the compression (.gz, .xz, .bz2, .zst). Memory stays
bounded, and DST appears whole or not at all.

examples:
  fastload convert base.fvecs base.npy
  fastload convert "data_batch_*.bin" cifar.tfrecord.gz
  fastload convert cifar.npz labels.npy --fields label
  fastload convert image=images-idx3-ubyte label=labels-idx1-ubyte mnist.npz"""

WRITABLE = [name for name, writable in files.FORMATS.items() if writable]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help="a path or a glob, or NAME=FILE")
    add("destination", metavar="DST", help="the file to write")
    add("--to", choices=WRITABLE, metavar="NAME", help="DST's format, if its name doesn't tell")
    add("--fields", type=field_names, action="extend", metavar="A,B", help="keep only these")
    add("--fill", type=number, metavar="NUMBER", help="replaces nulls, or makes them empty")
    add("--skip-damaged", action="store_true", help="leave out damaged records, with a warning")
    add("-f", "--force", action="store_true", help="replace DST if it exists")


def number(text: str) -> float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def run(arguments: Namespace) -> int:
    path = arguments.destination
    if os.path.isdir(path):
        raise UsageError(f"{path} is a directory; name the file to write")
    if os.path.lexists(path) and not arguments.force:
        raise UsageError(f"{path} exists; --force replaces it")
    source = _source(arguments)
    with warnings.catch_warnings(record=True, action="always") as losses, Bar(path) as bar:
        to, counts = files.convert(
            source,
            path,
            format=arguments.format,
            to=arguments.to,
            fields=arguments.fields,
            on_error="skip" if arguments.skip_damaged else "raise",
            progress=bar.update,
            fill=arguments.fill,
        )
    for loss in losses:
        complain(f"warning: {explain(loss.message)}")
    aligned = len(set(counts)) == 1 and counts[0] is not None
    amount = counted(counts[0] or 0, "record") if aligned else counted(len(counts), "array")
    say(f"{path}: wrote {amount} as {to}")
    return FINE


def _source(arguments: Namespace) -> Any:
    groups: dict[str, Any] = {}
    find = partial(named_by, format=arguments.format, skip=arguments.skip_damaged)
    for argument in arguments.sources:
        name, equals, rest = argument.partition("=")
        try:
            name, found = "", find(argument)
        except FileNotFoundError:
            # Paths come first, since partitioned data has folders such as split=train.
            if not (name and equals) or "://" in name:
                raise
            found = find(rest)
        groups.setdefault(name, []).extend(found)
    if "" in groups and len(groups) > 1:
        raise UsageError("give every source as NAME=FILE, or none")
    return groups.get("", groups)
