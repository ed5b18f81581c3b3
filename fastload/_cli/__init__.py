"""The `fastload` command. Each module in `COMMANDS` has `HELP`, `add_arguments` and `run`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from fastload import __version__
from fastload._cli import bench, cache, convert, info, show, verify
from fastload._cli.terminal import EXPECTED, UsageError, fail
from fastload.files import FORMATS

COMMANDS = {
    "info": info,
    "verify": verify,
    "convert": convert,
    "show": show,
    "bench": bench,
    "cache": cache,
}
# What a shell reports for a command that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141

EPILOG = """\
examples:
  fastload info "train-*.tfrecord"
  fastload verify data_batch_1.bin
  fastload convert base.fvecs base.npy
  fastload show test_batch.bin --png grid.png

A file may be a glob, a URL, or - for standard input.
`fastload COMMAND --help` says more.
Exit status: 0 fine, 1 bad data, 2 a wrong command or a missing file."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _parser() -> _Parser:
    style = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="fastload",
        description="Inspect, check, convert and time the files that machine learning runs on.",
        epilog=EPILOG,
        formatter_class=style,
    )
    parser.add_argument("--version", action="version", version=f"fastload {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    commands.required = True
    for name, module in COMMANDS.items():
        description, examples = module.HELP.split("\n\nexamples:")
        command = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog=f"examples:{examples}",
            formatter_class=style,
        )
        module.add_arguments(command)
        if module is cache:
            continue
        command.add_argument(
            "--format",
            choices=FORMATS,
            metavar="NAME",
            help=f"the input's format, where it can't be detected: {', '.join(FORMATS)}",
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A field's name may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        return int(COMMANDS[arguments.command].run(arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        return PIPE_CLOSED
    except EXPECTED as error:
        return fail(error)
