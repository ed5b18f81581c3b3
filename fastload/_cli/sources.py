"""From arguments to files."""

import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from fastload import FormatError, files
from fastload._cli.terminal import EXPECTED, FINE, UsageError, complain, explain, fail


def named_by(argument: str, format: Any = None, skip: bool = False) -> Sequence[str | BinaryIO]:
    """With `skip`, a missing shard is complained of, and the others are returned."""
    if format == "imagefolder" and "://" not in argument:
        return [argument]  # It doesn't stand for the files that lie beside its class folders.
    if argument == "-":
        return [sys.stdin.buffer]
    with warnings.catch_warnings(record=True, action="always") as gaps:
        paths = files.find(argument, format=format, on_error="skip" if skip else "raise")
    for gap in gaps:
        complain(f"warning: {explain(gap.message)}")
    return paths


def name_of(file: str | BinaryIO) -> str:
    return str(getattr(file, "name", file))


def field_names(text: str) -> list[str]:
    return text.split(",")


def imported(option: str, name: str) -> Any:
    """What `module:name` names. As with `python -m`, the module may be in the working directory."""
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except AttributeError as error:
        raise UsageError(f"{option} names nothing: {error}") from None


def for_each_file(arguments: Sequence[str], work: Callable[[Any], int], format: Any = None) -> int:
    """Return the worst exit status. One file's failure doesn't stop the others."""

    def attempt(job: Callable[[Any], int], item: Any) -> int:
        try:
            return job(item)
        except BrokenPipeError:
            raise
        except EXPECTED as error:
            return fail(error)

    def one_argument(argument: str) -> int:
        status = FINE
        try:
            found = named_by(argument, format)
        except (FormatError, OSError) as error:
            # This fails again unless the only trouble is a shard that isn't there.
            with warnings.catch_warnings(action="ignore"):
                found = files.find(argument, format=format, on_error="skip")
            status = fail(error)
        except ValueError:
            if not os.path.isdir(argument):
                raise
            # Nothing is joined here, so a folder needn't be one dataset.
            return one_argument(os.path.join(argument, "*"))
        return max([status, *(attempt(work, file) for file in found)])

    return max((attempt(one_argument, argument) for argument in arguments), default=FINE)
