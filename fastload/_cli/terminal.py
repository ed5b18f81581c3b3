"""Everything that the commands print. Text from files passes through `printable` here."""

import errno
import re
import sys
from collections.abc import Sequence

from fastload import FormatError
from fastload._values.errors import printable

FINE, BAD_DATA, USAGE = 0, 1, 2
# Anything else is a bug, and keeps its traceback.
EXPECTED = (ValueError, OSError, MemoryError, ImportError)
WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
# The library's advice names Python arguments.
ADVICE = {
    r'on_error="skip"': "`fastload convert --skip-damaged`",
    r'format="([\w-]+)"': r"--format \1",
    r"format=: a name, or a Layout for your own records": "--format",
    r"(?<= )(format|fields)=(?=[,.]|$)": r"--\1",
    r"^fields (?=names|must)": "--fields ",
    r"with to=": "with --to ",
    r"a dict of sources$": "NAME=FILE",
}


class UsageError(ValueError):
    """The command can't be carried out as it was given."""


def say(line: str = "") -> None:
    try:
        print(printable(line), flush=True)
    except OSError as error:
        # This is how Windows reports a pipe that was closed.
        if error.errno == errno.EINVAL:
            raise BrokenPipeError from None
        raise


def complain(line: str) -> None:
    print(f"fastload: {printable(line)}", file=sys.stderr)


def fail(error: Exception) -> int:
    """Report an error in one line, and return the exit status that it calls for."""
    complain(explain(error))
    wrong_request = isinstance(error, ValueError) and not isinstance(error, FormatError)
    return USAGE if wrong_request or isinstance(error, WRONG_PATH) else BAD_DATA


def explain(error: object) -> str:
    if isinstance(error, FormatError):
        path = printable(error.path or "")
        return path + _for_a_shell(str(error).removeprefix(path))
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else _for_a_shell(str(error))


def _for_a_shell(text: str) -> str:
    for pattern, replacement in ADVICE.items():
        text = re.sub(pattern, replacement, text)
    return text


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(0, width - 3)]}..."


def say_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say((indent + "  ".join(map(str.ljust, row, widths))).rstrip())
