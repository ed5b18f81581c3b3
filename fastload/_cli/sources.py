"""From arguments to files."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from fastload import files
from fastload._cli.terminal import EXPECTED, FINE, complain, explain, fail


def named_by(argument: str, format: object = None) -> Sequence[str | BinaryIO]:
    if format == "imagefolder" and "://" not in argument:
        return [argument]  # It doesn't stand for the files that lie beside its class folders.
    if argument == "-":
        return [sys.stdin.buffer]
    with warnings.catch_warnings(record=True, action="always") as gaps:
        paths = files.find(argument)
    for gap in gaps:
        complain(f"warning: {explain(gap.message)}")
    return paths


def name_of(file: str | BinaryIO) -> str:
    return str(getattr(file, "name", file))


def field_names(text: str) -> list[str]:
    return text.split(",")


def for_each_file(
    arguments: Sequence[str], work: Callable[[Any], int], format: object = None
) -> int:
    """Return the worst exit status. One file's failure doesn't stop the others."""

    def attempt(job: Callable[[Any], int], item: Any) -> int:
        try:
            return job(item)
        except BrokenPipeError:
            raise
        except EXPECTED as error:
            return fail(error)

    def one_argument(argument: str) -> int:
        return max(attempt(work, file) for file in named_by(argument, format))

    return max((attempt(one_argument, argument) for argument in arguments), default=FINE)
