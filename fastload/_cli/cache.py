"""`fastload cache`."""

from argparse import ArgumentParser, Namespace

from fastload import files
from fastload._cli.terminal import FINE, counted, say, say_table

HELP = """\
Show the cache of indexes, unpacked copies and remote data, or empty it.

FASTLOAD_CACHE names its folder, and FASTLOAD_CACHE_BYTES bounds its size.
Clearing is safe while jobs run: they make again what they need.

examples:
  fastload cache
  fastload cache --clear"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")


def run(arguments: Namespace) -> int:
    removed = files.clear_cache() if arguments.clear else None
    info = files.cache_info()
    say(info["folder"])
    rows = [("removed", _amount(removed))] if removed else []
    rows += [("holds", _amount(info))]
    say_table([*rows, ("limit", counted(info["limit"], "byte"))], "  ")
    return FINE


def _amount(facts: dict[str, int]) -> str:
    entries = "1 entry" if facts["entries"] == 1 else f"{facts['entries']:,} entries"
    return f"{entries}, {counted(facts['bytes'], 'byte')}"
